package preset

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/rules"
)

// layout is what a system adds to the policy. Its globs are absolute.
type layout struct {
	restore []string
	folders []string // that the runner makes for its first job, and expects from then on
	exclude []string // globs for what earlier jobs left
	keep    []rules.Keep
	// opaque is kept too, and not scanned: the runner's credentials are secrets
	// by design, and its programs carry example keys.
	opaque []rules.Keep
	// own has space-separated globs, in the runner's folder, for its identity and its programs.
	// A baseline may hold them whatever secrets are in them.
	own string

	identity []string // the files of its registration
	vital    []string // globs for what shapes a job before that job's gate
	unkept   []string // some of those files, which no policy should keep
	updates  []string // globs for what the runner or the admin changes between jobs, under hooks
	wired    []string // the settings that Install edits
	signs    []string // files of which one changes whenever any of those does
}

// inFolder returns the paths of some space-separated names.
func inFolder(dir, names string) (paths []string) {
	for name := range strings.FieldsSeq(names) {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// globsIn is inFolder for globs.
func globsIn(dir, globs string) []string { return inFolder(pattern.Quote(dir), globs) }

// OwnFiles returns globs for the runner's identity and programs, which need no naming by a person.
func (r *Runner) OwnFiles() []string {
	return globsIn(r.Dir, r.system().layout(r).own)
}

// keeps returns the entry for the space-separated globs in a folder.
func keeps(dir, globs, why string) []rules.Keep {
	if list := strings.Fields(globs); len(list) > 1 {
		globs = "{" + strings.Join(list, ",") + "}"
	}
	return []rules.Keep{{Path: pattern.Quote(dir) + "/" + globs, Why: why}}
}

// Adjust fits a proposed policy to the runner. It makes the runner's empty work
// folders if no job has yet, so that the baseline has them.
func (r *Runner) Adjust(p *rules.Policy) error {
	u, err := account.Lookup(r.User)
	if err != nil {
		return err
	}
	l := r.system().layout(r)
	if err := r.makeFolders(u, slices.Concat([]string{r.Work}, r.Caches, l.folders)); err != nil {
		return err
	}
	for _, root := range p.Guard {
		if pattern.Within(r.Dir, u.Expand(root)) { // its settings, where jobs can write them
			l.restore = append(l.restore, u.Expand(root))
		}
	}
	for _, root := range slices.Concat(l.restore, r.Caches, []string{r.Work}) {
		replaced := func(other string) bool { return pattern.Within(root, u.Expand(other)) }
		p.Guard = slices.DeleteFunc(p.Guard, replaced)
		p.Shared = slices.DeleteFunc(p.Shared, func(other string) bool { return u.Expand(other) == root })
		p.Restore = addPath(u, p.Restore, root)
	}
	p.Workspaces = addPath(u, p.Workspaces, r.Work)
	for _, glob := range l.exclude {
		p.Exclude = addPath(u, p.Exclude, glob)
	}
	for _, keep := range slices.Concat(l.opaque, l.keep) {
		keep.Path = u.Abbreviate(keep.Path)
		if !slices.ContainsFunc(p.Keep, func(k rules.Keep) bool { return k.Path == keep.Path }) {
			p.Keep = append(p.Keep, keep)
		}
	}
	p.Runner.Preset, p.Runner.Dir = r.System, r.Dir
	// Stopping waits for the job, and the job waits for this command.
	p.Hints.OnRetire = []string{"systemctl", "stop", "--no-block", r.serviceName()}
	if r.HasServe() { // serve stops by itself
		p.Hints.OnRetire = []string{"systemctl", "poweroff"}
	}
	return nil
}

func (r *Runner) serviceName() string {
	if r.Service == "" {
		return "my-runner.service"
	}
	return r.Service
}

func addPath(u *account.User, list []string, path string) []string {
	if slices.ContainsFunc(list, func(other string) bool { return u.Expand(other) == path }) {
		return list
	}
	return append(list, u.Abbreviate(path))
}

// makeFolders acts as the user, so it makes nothing that the runner could not.
func (r *Runner) makeFolders(u *account.User, paths []string) error {
	return spawn.OnThread(u, func() error {
		for _, path := range paths {
			for missing := path; !exists(missing); missing = filepath.Dir(missing) {
				r.made = append(r.made, missing)
			}
			if err := os.MkdirAll(path, 0o755); err != nil {
				return fault.New("create the folder and give it to "+u.Name, "the runner needs %s: %w", path, err)
			}
		}
		return nil
	})
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// Abandon takes back the folders that Adjust made, if they are still empty.
func (r *Runner) Abandon() {
	u, err := account.Lookup(r.User)
	if err != nil {
		return // then Adjust made none
	}
	slices.Sort(r.made)
	_ = spawn.OnThread(u, func() error { // an empty folder that stays does no harm
		for _, path := range slices.Backward(r.made) {
			_ = syscall.Rmdir(path)
		}
		return nil
	})
}

// spared returns what every scrub spares without scanning it: the runner's
// opaque paths that the policy still keeps. A policy that was not written for a
// runner would undo its identity and its hooks, so then it is all of its paths.
func (r *Runner) spared(p *rules.Policy) []rules.Keep {
	home, l := &account.User{Home: r.Home}, r.system().layout(r)
	if p.Runner.Preset == "" {
		return slices.Concat(l.opaque, l.keep)
	}
	return slices.DeleteFunc(l.opaque, func(own rules.Keep) bool {
		return !slices.ContainsFunc(p.Keep, func(k rules.Keep) bool { return k.Path != "" && home.Expand(k.Path) == own.Path })
	})
}
