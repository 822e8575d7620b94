package sandbox

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/rules"
)

// confineTerms is Bounds made exact for this machine, as both stages get it:
// defaults filled in, and every path real.
type confineTerms struct {
	Become                     *syscall.Credential
	Writable, ReadOnly, Hidden []string
	Guarded                    []string
	Sockets                    []string // of other processes, where Landlock cannot refuse them
	OutputDir                  string
	Limits                     rules.Confine
	ABI                        int // Landlock's
	Files                      int // how many descriptors the task inherits; the next is the stage's line
}

// ConfineDefaults returns limits with every ceiling that is zero filled in.
func ConfineDefaults(limits rules.Confine) rules.Confine {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // without an answer, the floor below applies
	cores := rules.Duration(runtime.NumCPU())
	limits.Time = cmp.Or(limits.Time, rules.Duration(6*time.Hour))
	limits.CPU = cmp.Or(limits.CPU, min(limits.Time, math.MaxInt64/cores)*cores)
	limits.Memory = cmp.Or(limits.Memory, max(rules.Size(machine.Totalram)*rules.Size(machine.Unit)/4*3, 256<<20))
	limits.Processes = cmp.Or(limits.Processes, 1024)
	limits.Output = cmp.Or(limits.Output, 1<<30)
	return limits
}

func drawTerms(abi int, b Bounds) (*confineTerms, error) {
	if _, err := b.Limits.Check(); err != nil {
		return nil, err
	}
	if err := checkLandlock(abi, b.Limits); err != nil {
		return nil, err
	}
	t := &confineTerms{Become: spawn.Credential(b.User), Limits: ConfineDefaults(b.Limits), ABI: abi}
	var errs [6]error
	if b.OutputDir != "" {
		t.OutputDir, errs[0] = realPath(b.OutputDir)
	}
	t.Writable, errs[1] = realPaths(b.User, append(slices.Clip(b.Writable), b.OutputDir))
	t.ReadOnly, errs[2] = realPaths(b.User, b.ReadOnly)
	t.Hidden, errs[3] = realPaths(b.User, slices.Concat(b.Hidden, b.Limits.Hide))
	t.Limits.Programs, errs[4] = realPrograms(b.User, b.Limits.Programs)
	t.Guarded, errs[5] = realPaths(b.User, b.Guarded)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, fault.New("mend that path, or take it out of the policy", "cannot confine: %w", err)
	}
	if abi < abiSocketPaths {
		t.Sockets = boundSockets()
	}
	return t, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func realPaths(u *account.User, paths []string) ([]string, error) {
	var all []string
	for _, path := range paths {
		if path == "" {
			continue
		}
		switch path, err := realPath(u.Expand(path)); {
		case err == nil:
			all = append(all, path)
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission):
			return nil, err
		}
	}
	return all, nil
}

func realPrograms(u *account.User, programs []string) ([]string, error) {
	var all []string
	for _, program := range programs {
		path, err := u.Expand(program), error(nil)
		if !strings.Contains(path, "/") {
			path, err = spawn.Find(path)
		}
		if err == nil {
			path, err = realPath(path)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, path)
	}
	return all, nil
}

// boundSockets lists the Unix sockets that have a place in the filesystem now.
func boundSockets() []string {
	table, _ := os.ReadFile("/proc/net/unix") // shortfalls says that this is partial
	var all []string
	for line := range strings.Lines(string(table)) {
		if _, path, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); ok && !strings.Contains(line, " @") {
			all = append(all, "/"+path)
		}
	}
	slices.Sort(all)
	all = slices.Compact(all)
	var sockets []string
	for _, path := range all {
		path, _ := filepath.EvalSymlinks(path) // "" is no socket
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
			sockets = append(sockets, path)
		}
	}
	return sockets
}

// beneath reports whether path lies strictly inside dir.
func beneath(path, dir string) bool {
	return path != dir && strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}
