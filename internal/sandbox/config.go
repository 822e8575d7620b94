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
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/tripwire"
	"github.com/scrub/scrub/rules"
)

// confineTerms is Bounds made exact for this machine, as both stages get it:
// defaults filled in, and every path real.
type confineTerms struct {
	Become                      *syscall.Credential
	Writable, ReadOnly, Hidden  []string
	Guarded                     []string
	Sockets                     []string // of other processes, where Landlock cannot refuse them
	OutputDir                   string
	Limits                      rules.Confine
	ABI                         int // Landlock's
	Unconfined                  bool
	View                        string // the folder of its layers, if it is fresh
	System                      bool   // that view is of the whole system
	MustHide, Tripwires, Listen []string
	Search                      bool
	notes                       []string
	stored                      *memoryFiles
	Files                       int // how many descriptors the task inherits; the next is the stage's line

	Joined  bool // it shares its task's namespaces with other commands
	Umask   int  // of a joined command, which is not its caller's child
	NoTrial bool
	Private []Private

	As            string   // see account.go
	Renamed       bool     // that is root only by name
	pinned        []string // see pinFolders
	machine       *os.File // see launch.go
	StartsOutside bool
	Foreign       []string // see grantViewsSockets
	NoSetID       bool     // its view has the work of a root that was not the machine's

	Dir, Path string // of the command
	Args, Env []string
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

func drawTerms(abi int, b Bounds, joined bool) (*confineTerms, error) {
	if _, err := b.Limits.Check(); err != nil {
		return nil, err
	}
	if err := checkLandlock(abi, b.Limits); err != nil && !b.Unconfined {
		return nil, err
	}
	expand := func(paths ...string) (all []string) {
		for _, path := range paths {
			if path != "" {
				all = append(all, b.User.Expand(path))
			}
		}
		return all
	}
	t := &confineTerms{
		Become: spawn.Credential(b.User), Limits: ConfineDefaults(b.Limits), ABI: abi, Unconfined: b.Unconfined,
		Writable: expand(append(slices.Clip(b.Writable), b.OutputDir)...), ReadOnly: expand(b.ReadOnly...), Guarded: expand(b.Guarded...),
		Hidden: expand(b.Hidden...), MustHide: expand(b.MustHide...), OutputDir: b.OutputDir,
		View: b.View, Tripwires: b.Tripwires, Listen: b.Listen, Search: b.Search, NoTrial: b.NoTrial, Private: b.Private, Joined: joined,
	}
	t.As, t.Renamed = b.As, b.As != "" && !namespace.Privileged()
	if err := t.checkAccount(); err != nil {
		return nil, err
	}
	t.Limits.Hide, t.Limits.Programs = expand(b.Limits.Hide...), expand(b.Limits.Programs...)
	if (abi < abiSocketPaths || joined) && !t.Unconfined || t.Unconfined && t.View != "" {
		t.Sockets = boundSockets()
	}
	if t.View != "" { // its paths mean something only in the view
		return t, nil
	}
	return t, t.resolve()
}

// resolve makes every path real, and drops those that do not exist.
func (t *confineTerms) resolve() error {
	for _, path := range t.MustHide {
		if _, err := realPath(path); err != nil {
			return fault.New("check its spelling", "cannot hide %s: %w", path, err)
		}
	}
	for _, path := range t.Limits.Hide {
		if _, err := realPath(path); errors.Is(err, fs.ErrNotExist) {
			t.notes = append(t.notes, "the policy hides "+path+", which does not exist")
		}
	}
	var errs [6]error
	if t.OutputDir != "" {
		t.OutputDir, errs[0] = realPath(t.OutputDir)
	}
	t.Writable, errs[1] = realPaths(t.Writable)
	t.ReadOnly, errs[2] = realPaths(t.ReadOnly)
	t.Hidden, errs[3] = realPaths(slices.Concat(t.Hidden, t.Limits.Hide, t.MustHide))
	t.Limits.Programs, errs[4] = realPrograms(t.Limits.Programs)
	t.Guarded, errs[5] = realPaths(t.Guarded)
	t.Sockets = slices.DeleteFunc(t.Sockets, func(path string) bool {
		info, err := os.Lstat(path)
		return err != nil || info.Mode().Type() != fs.ModeSocket
	})
	if err := cmp.Or(errs[:]...); err != nil {
		return fault.New("correct that path, or take it out of the policy", "cannot confine: %w", err)
	}
	return t.resolveTripwires()
}

func (t *confineTerms) resolveTripwires() error {
	t.Tripwires = slices.Clone(t.Tripwires)
	for i, wire := range t.Tripwires {
		if path, err := realPath(wire); err == nil {
			t.Tripwires[i] = path
		}
		if _, err := tripwire.Check(t.Tripwires[i]); err != nil {
			return err
		}
	}
	return nil
}

func (t *confineTerms) hides(path string) bool {
	return slices.ContainsFunc(t.Hidden, func(hidden string) bool { return path == hidden || beneath(path, hidden) })
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func realPaths(paths []string) ([]string, error) {
	var all []string
	for _, path := range paths {
		switch path, err := realPath(path); {
		case err == nil:
			all = append(all, path)
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission):
			return nil, err
		}
	}
	return all, nil
}

func realPrograms(programs []string) ([]string, error) {
	var all []string
	for _, program := range programs {
		path, err := program, error(nil)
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
	for i, path := range all {
		all[i], _ = filepath.EvalSymlinks(path) // "" is no socket
	}
	return all
}

// beneath reports whether path lies strictly inside dir.
func beneath(path, dir string) bool {
	return path != dir && strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}
