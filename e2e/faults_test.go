package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestAFullDiskLosesNothing(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(`mount -t tmpfs -o size=2m,uid=61000,mode=755 none /workspace; mkdir /var/lib/scrub; mount -t tmpfs -o size=2m,mode=755 none /var/lib/scrub`)
		m.Task("head -c 500000 /dev/urandom > f; echo small > g")
		m.Sh(enrolRunner)
		clean := m.Files("/workspace")
		for _, filler := range []string{"rm f; cat /dev/zero > filler", "cat /dev/urandom >> f"} {
			m.As("runner").Exit(1, "cd /workspace; "+filler, "No space")
			m.Sh("scrub --verify")
			m.Same(filler, clean, m.Files("/workspace"))
		}
		m.Exit(1, "cat /dev/zero > /var/lib/scrub/filler")
		m.Task("head -c 500000 /dev/urandom > f")
		m.Exit(2, "scrub baseline update --yes", "nothing was recorded")
		m.Try("scrub --verify") // it cannot store its receipt, but it must wipe
		m.Same("with the state folder full", clean, m.Files("/workspace"))
		m.Sh("rm /var/lib/scrub/filler; scrub baseline check; scrub --verify")
	})
}

func TestAFlippedByteInAnyStoredFileIsHarmlessOrNamed(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Task("echo one > f; echo two > g")
		m.Sh(enrolRunner + "; scrub begin; scrub --verify; cp -a /var/lib/scrub /opt/saved")
		clean, random := m.Files("/workspace"), rand.New(rand.NewPCG(1, 2))
		for _, file := range strings.Fields(m.Sh("find /var/lib/scrub -type f -size +0")) {
			for range 3 {
				data, err := os.ReadFile(file)
				if err != nil {
					t.Fatal(err)
				}
				at := random.IntN(len(data))
				data[at] ^= 1 << random.IntN(8)
				if err := os.WriteFile(file, data, 0o600); err != nil {
					t.Fatal(err)
				}
				m.Task("echo evil > f; touch left")
				out, code := m.Try("scrub --verify")
				what := fmt.Sprintf("byte %d of %s: exit %d\n%s", at, file, code, out)
				if code == 0 {
					m.Same(what, clean, m.Files("/workspace"))
				} else if !strings.Contains(out, "damaged") && !strings.Contains(out, file) {
					t.Fatal("the damage is not named: " + what)
				}
				if got := m.Task("cat f g"); got != "one\ntwo\n" && got != "evil\ntwo\n" {
					t.Fatalf("the files hold %q after %s", got, what)
				}
				m.Sh("rm -r /var/lib/scrub; cp -a /opt/saved /var/lib/scrub")
			}
		}
	})
}

func TestMonstrousTreesGoWithFewDescriptors(t *testing.T) {
	t.Parallel()
	names, levels := 1_000_000, 100_000
	if testing.Short() {
		names, levels = 20_000, 5_000
	}
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh("mount -t tmpfs -o size=64m,nr_inodes=1200k,uid=61000,mode=755 none /workspace")
		m.Task(`mkdir -p "$(printf 'r/%.0s' {1..600})"`)
		m.Sh("ulimit -n 256; " + enrolRunner)
		clean := m.Files("/workspace")
		m.Task("rm -r r/r; mkdir deep wide")
		must := func(fd int, err error) int {
			if err != nil {
				t.Fatal(err)
			}
			return fd
		}
		fd := must(unix.Open("/workspace/deep", unix.O_DIRECTORY, 0))
		for range levels {
			must(0, unix.Mkdirat(fd, "d", 0o755))
			must(0, unix.Fchownat(fd, "d", box.UserID, box.UserID, 0))
			below := must(unix.Openat(fd, "d", unix.O_DIRECTORY, 0))
			unix.Close(fd)
			fd = below
		}
		unix.Close(fd)
		fd = must(unix.Open("/workspace/wide", unix.O_DIRECTORY, 0))
		for i := range names {
			must(0, unix.Mknodat(fd, fmt.Sprint(i), unix.S_IFREG|0o644, 0))
			must(0, unix.Fchownat(fd, fmt.Sprint(i), box.UserID, box.UserID, 0))
		}
		unix.Close(fd)
		report := reportOf(m, 0, "ulimit -n 256; scrub --verify")
		if got := findingNamed(m, report, "/workspace/wide").Files; got != int64(names) {
			t.Errorf("%d files were counted", got)
		}
		m.Same("the scrub", clean, m.Files("/workspace"))
	})
}

func TestEachNewerSystemCallMayBeDenied(t *testing.T) {
	t.Parallel()
	calls := map[string][]uint32{
		"statx": {unix.SYS_STATX}, "openat2": {unix.SYS_OPENAT2}, "renameat2": {unix.SYS_RENAMEAT2},
		"pidfd_open": {unix.SYS_PIDFD_OPEN}, "pidfd_send_signal": {unix.SYS_PIDFD_SEND_SIGNAL},
		"faccessat2": {unix.SYS_FACCESSAT2}, "fchmodat2": {unix.SYS_FCHMODAT2}, "close_range": {unix.SYS_CLOSE_RANGE},
		"fsopen": {unix.SYS_FSOPEN}, "memfd_create": {unix.SYS_MEMFD_CREATE}, "copy_file_range": {unix.SYS_COPY_FILE_RANGE},
		"the calls for keys, as in Docker": {unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY},
	}
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Task(cleanCheckout)
		m.Sh("mkdir /opt/share; echo precious > /opt/share/keep; " + enrolRunner)
		clean := m.Snapshot()
		for name, call := range calls {
			for _, errno := range []unix.Errno{unix.ENOSYS, unix.EPERM} {
				m.Task("echo x > a/f; mkdir -p n/m; ln -s /opt/share l; setsid sleep 60 > /dev/null 2>&1 &")
				m.Sh("mount --bind /opt/share /workspace/n/m")
				out, err := withCallDenied(m, call, errno, "scrub --verify")
				if err != nil {
					t.Fatalf("with %s giving %v: %v\n%s", name, errno, err, out)
				}
				m.Same(name, clean, m.Snapshot())
			}
		}
	})
}

// withCallDenied starts a script from a thread that has a seccomp filter.
func withCallDenied(m *boxtest.Machine, calls []uint32, errno unix.Errno, script string) (out []byte, err error) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and never unlocked, so the filter ends with the thread
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, failed := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); failed != 0 {
			err = failed
			return
		}
		out, err = m.Command(m.T.Context(), script).CombinedOutput()
	}()
	<-done
	return out, err
}

func TestAWriteThroughAMappingOnTmpfsIsFound(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Task("echo good > /dev/shm/f; sleep .1; " + enrolRunner + " --share /dev/shm/f; scrub --verify")
		fd, err := unix.Open("/dev/shm/f", unix.O_RDWR, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(fd)
		page, err := unix.Mmap(fd, 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			t.Fatal(err)
		}
		if string(page) == "good" {
			copy(page, "evil")
		}
		m.As("runner").Exit(1, "scrub audit", "/dev/shm/f")
	})
}
