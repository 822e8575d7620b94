package sandbox

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// bpf is a piece of a seccomp filter. It returns a verdict or falls through.
type bpf []unix.SockFilter

// Offsets in struct seccomp_data; an argument's is that of its low half.
const (
	bpfCall = 0
	bpfArch = 4
	bpfArg0 = 16
	bpfArg1 = 24
	bpfArg2 = 32
	bpfArg3 = 40
)

func bpfReturn(verdict uint32) bpf { return bpf{{Code: unix.BPF_RET | unix.BPF_K, K: verdict}} }
func bpfFail(errno unix.Errno) bpf { return bpfReturn(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// bpfIf runs then if the word at offset, under mask, equals value.
func bpfIf(offset, mask, value uint32, then ...bpf) bpf {
	body := slices.Concat(then...)
	return append(bpf{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset},
		{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: mask},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: uint8(len(body))},
	}, body...)
}

func bpfIs(offset, value uint32, then ...bpf) bpf { return bpfIf(offset, ^uint32(0), value, then...) }
func bpfHas(offset, bit uint32, then ...bpf) bpf  { return bpfIf(offset, bit, bit, then...) }

// applySeccomp closes, for the calling thread, the known ways round the
// namespaces and Landlock. It is no list of safe calls.
func applySeccomp(t *confineTerms) error {
	limits := t.Limits
	arch, known := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	if !known {
		return fmt.Errorf("no filter for %s", runtime.GOARCH)
	}
	const x32 = 1 << 30
	absent, denied := bpfFail(unix.ENOSYS), bpfFail(unix.EPERM)
	filter := slices.Concat(
		// Other instruction sets number their calls differently.
		bpfIs(bpfArch, arch, bpf{{Code: unix.BPF_JMP | unix.BPF_JA, K: 1}}), bpfReturn(unix.SECCOMP_RET_KILL_PROCESS),
		bpfHas(bpfCall, x32, absent),
		// A user namespace would give capabilities back.
		bpfIs(bpfCall, unix.SYS_UNSHARE, bpfHas(bpfArg0, unix.CLONE_NEWUSER, denied)),
		bpfIs(bpfCall, unix.SYS_CLONE, bpfHas(bpfArg0, unix.CLONE_NEWUSER, denied)),
		// These type into the caller's terminal.
		bpfIs(bpfCall, unix.SYS_IOCTL, bpfIs(bpfArg1, unix.TIOCSTI, denied), bpfIs(bpfArg1, unix.TIOCLINUX, denied)),
		bpfIs(bpfCall, unix.SYS_SOCKET, socketFilter(limits.Ports)),
	)
	// A filter cannot see into clone3 or io_uring, and keyrings have no namespace.
	missing := []uint32{unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY}
	if len(limits.Programs) > 0 {
		missing = append(missing, unix.SYS_MEMFD_CREATE) // Landlock lets a file without a path run
	}
	for _, call := range missing {
		filter = append(filter, bpfIs(bpfCall, call, absent)...)
	}
	if len(limits.Ports) > 0 {
		// TCP Fast Open connects without connect(2), which is what Landlock checks.
		for _, send := range [][2]uint32{{unix.SYS_SENDTO, bpfArg3}, {unix.SYS_SENDMSG, bpfArg2}, {unix.SYS_SENDMMSG, bpfArg3}} {
			filter = append(filter, bpfIs(bpfCall, send[0], bpfHas(send[1], unix.MSG_FASTOPEN, bpfFail(unix.EOPNOTSUPP)))...)
		}
	}
	if t.As != "" {
		filter = append(filter, initFilter(t)...)
	}
	filter = append(filter, bpfReturn(unix.SECCOMP_RET_ALLOW)...)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

// initFilter keeps root, who may signal any process of its task, from those that bound it. A filter
// knows them only by their numbers. Whoever finds another way to one ends the whole task, and sheds nothing.
func initFilter(t *confineTerms) (filter bpf) {
	const upperHalf = 4
	allow, denied := bpfReturn(unix.SECCOMP_RET_ALLOW), bpfFail(unix.EPERM)
	spared := []int{1}
	if t.Joined {
		spared = append(spared, unix.Getppid(), -unix.Getppid(), -1)
	} else if t.ABI < abiScopes { // its process group is scrub's
		spared = append(spared, 0)
	}
	var targets bpf
	for _, pid := range spared {
		targets = append(targets, bpfIs(bpfArg0, uint32(pid), denied)...)
	}
	for _, call := range []uint32{unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO, unix.SYS_PIDFD_OPEN} {
		filter = append(filter, bpfIs(bpfCall, call, targets)...)
	}
	// The same user id would be enough to set their resource limits.
	return append(filter, bpfIs(bpfCall, unix.SYS_PRLIMIT64,
		bpfIs(bpfArg0, 0, allow), bpfIs(bpfArg2, 0, bpfIs(bpfArg2+upperHalf, 0, allow)), denied)...)
}

// socketFilter allows the families that a network namespace contains. On the
// machine's own network it allows only the protocols whose ports Landlock checks.
func socketFilter(ports []int) bpf {
	const typeMask = 0xf
	allow := bpfReturn(unix.SECCOMP_RET_ALLOW)
	protocol := func(kind, number uint32) bpf {
		return bpfIf(bpfArg1, typeMask, kind, bpfIs(bpfArg2, 0, allow), bpfIs(bpfArg2, number, allow))
	}
	internet := allow
	if len(ports) > 0 {
		internet = protocol(unix.SOCK_STREAM, unix.IPPROTO_TCP)
		if slices.Contains(ports, dnsPort) {
			internet = append(internet, protocol(unix.SOCK_DGRAM, unix.IPPROTO_UDP)...)
		}
		internet = append(internet, bpfFail(unix.EPROTONOSUPPORT)...)
	}
	return slices.Concat(
		bpfIs(bpfArg0, unix.AF_UNIX, allow),
		bpfIs(bpfArg0, unix.AF_NETLINK, bpfIs(bpfArg2, unix.NETLINK_ROUTE, allow)),
		bpfIs(bpfArg0, unix.AF_INET, internet), bpfIs(bpfArg0, unix.AF_INET6, internet),
		bpfFail(unix.EAFNOSUPPORT),
	)
}
