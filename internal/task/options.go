package task

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/tripwire"
	"github.com/scrub/scrub/rules"
)

// readOptions refuses whatever can be refused before the gate changes anything.
func (r *run) readOptions() (err error) {
	switch {
	case len(r.Command) == 0 || r.Command[0] == "":
		return fault.New("name it after --, as in `scrub run -- make test`", "there is no command to run")
	case r.Timeout < 0:
		return fault.New("give a positive duration, such as 30m", "the timeout is negative")
	}
	if err := r.readVariables(); err != nil {
		return err
	}
	if r.Inputs, err = resolveInputs(r.Inputs); err != nil {
		return err
	}
	if err := r.readDir(); err != nil {
		return err
	}
	if err := cmp.Or(r.readBounds(), r.readEvidence()); err != nil {
		return err
	}
	if err := spawn.CheckStages(); r.Confine && err != nil {
		return err
	}
	return r.readCarries()
}

func (r *run) readDir() (err error) {
	if r.implicitDir = r.Dir == ""; !r.implicitDir {
		r.Dir, err = filepath.Abs(r.expand(r.Dir))
	} else if here, lost := unix.Getwd(); lost == nil && r.allowed(here, unix.X_OK) {
		r.Dir = here
	} else {
		r.Dir = r.workspace()
	}
	return err
}

// workspace returns the policy's innermost around the task's folder, or else its first, or the home.
func (r *run) workspace() string {
	var found string
	for _, folder := range r.e.Policy.Workspaces {
		if folder = r.expand(folder); pattern.Within(r.scope.Real(folder), r.scope.Real(r.Dir)) && len(folder) > len(found) {
			found = folder
		}
	}
	return cmp.Or(found, r.expand(append(slices.Clip(r.e.Policy.Workspaces), "~")[0]))
}

// expand reads "~" as the task user's home, and "~NAME" as a shell would.
func (r *run) expand(path string) string {
	first, rest, _ := strings.Cut(path, "/")
	if name, ok := strings.CutPrefix(first, "~"); ok && name != "" {
		if user, err := account.Lookup(name); err == nil {
			return filepath.Join(user.Home, rest)
		}
	}
	return r.store.User.Expand(path)
}

// absolute reads a path of a flag, from the task's folder.
func (r *run) absolute(path string) string {
	if path = r.expand(path); !filepath.IsAbs(path) {
		return filepath.Join(r.Dir, path)
	}
	return filepath.Clean(path)
}

func (r *run) readEvidence() error {
	if slices.Contains(slices.Concat(r.Tripwires, r.Collect, r.Bounds.Hide), "") {
		return fault.New("name one; a variable may be unset", "a path to hide, collect or make a tripwire of is empty")
	}
	r.Tripwires, r.Collect = slices.Concat(r.e.Policy.Task.Tripwires, r.Tripwires), slices.Clone(r.Collect)
	for i, wire := range r.Tripwires {
		if r.Tripwires[i] = r.absolute(wire); r.Fresh { // it may exist only in the view
			continue
		}
		r.Tripwires[i] = enrolment.Resolved(r.Tripwires[i])
		if _, err := tripwire.Check(r.Tripwires[i]); err != nil {
			return err
		}
	}
	r.Tripwires = slices.Compact(slices.Sorted(slices.Values(r.Tripwires)))
	for i, glob := range r.Collect {
		if glob = r.expand(glob); !filepath.IsAbs(glob) {
			glob = filepath.Join(rules.QuoteGlob(r.Dir), glob)
		}
		if r.Collect[i] = glob; !pattern.Valid(glob) {
			return fault.New("write a glob such as 'reports/**/*.xml', in quotes", "cannot collect %q", glob)
		}
	}
	if root := r.scope.Root(r.scope.Real(r.workspace())); r.Diff && (len(r.e.Policy.Workspaces) == 0 || root == nil || root.Zone != tree.Restore) {
		return fault.New("name one under both workspaces and restore in the policy", "there is no workspace to make a diff of")
	}
	return nil
}

// readVariables makes the task's environment: the recorded login's, the
// terminal's type, and what was named. Later entries win.
func (r *run) readVariables() error {
	r.env, r.tokens = slices.Clone(r.e.Baseline.Login), map[string]string{}
	if term, ok := os.LookupEnv("TERM"); ok && slices.ContainsFunc([]int{0, 1, 2}, isTerminal) {
		r.env = append(r.env, "TERM="+term)
	}
	for _, entry := range r.Env {
		name, value, given := strings.Cut(entry, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if !given || name == "" {
			return fault.New("export it, or write --env NAME=VALUE; sudo needs --preserve-env=NAME", "--env names a variable that is not set: %q", name)
		}
		r.env = append(r.env, name+"="+value)
	}
	r.Secrets = slices.Compact(slices.Sorted(slices.Values(r.Secrets)))
	for _, name := range r.Secrets {
		if r.tokens[name] = os.Getenv(name); r.tokens[name] == "" {
			// The name is not quoted: the token may have been given in its place.
			return fault.New("export the token and give --secret its variable's name, never its value; sudo needs --preserve-env=NAME",
				"--secret names a variable that is empty or not set")
		}
		r.env = append(r.env, name+"="+r.tokens[name])
		redact.Conceal(r.tokens[name])
	}
	r.store.Tokens = r.tokens
	return nil
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

func resolveInputs(given []string) (inputs []string, err error) {
	for _, input := range given {
		path, err := filepath.Abs(input)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil || input == "" {
			return nil, fault.New("give --input a folder that exists", "cannot use the input %q: %w", input, orMissing(err))
		}
		inputs = append(inputs, path)
	}
	return inputs, nil
}

func orMissing(err error) error {
	if err == nil {
		return os.ErrNotExist
	}
	return err
}

// inputGuard returns a check that keeps the gate from wiping the inputs, or
// nil if they are out of its reach.
func (r *run) inputGuard() func([]audit.Finding) error {
	overlap := func(a, b string) bool { return pattern.Within(a, b) || pattern.Within(b, a) }
	var names []string
	for _, input := range r.Inputs {
		names = append(names, r.scope.Names(input)...)
	}
	inReach := func(path string) bool {
		return slices.ContainsFunc(names, func(input string) bool { return overlap(input, path) })
	}
	if !slices.ContainsFunc(r.e.Roots(), inReach) {
		return nil
	}
	return func(findings []audit.Finding) error {
		for _, f := range findings {
			if f.Surface == audit.File && r.inWipedRoot(f.Name) && inReach(f.Name) && (f.Change == audit.Added || !isFolder(f.Name)) {
				return fault.New("put the inputs outside the roots; or, if the difference is residue, run `scrub --verify` first",
					"an input is not as in the baseline, so the gate would wipe it; nothing was touched")
			}
		}
		return nil
	}
}

// inWipedRoot reports whether a path lies under restore or shared, kept or not.
func (r *run) inWipedRoot(path string) bool {
	root := r.scope.Root(path)
	return root != nil && root.Zone != tree.Guard
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// gather reads from the clean machine what the task is to be given.
func (r *run) gather(ctx context.Context) error {
	r.receipt.Program, r.receipt.Confined = r.Command[0], r.Confine
	for _, path := range r.Inputs {
		input, err := handover.HashInput(ctx, path)
		if err != nil {
			return err
		}
		r.receipt.Inputs = append(r.receipt.Inputs, input)
	}
	for _, c := range r.carries {
		r.receipt.Carried = append(r.receipt.Carried, audit.Carried{Name: c.Name})
	}
	if err := r.store.CheckCarries(ctx, r.carries, r.Labels()); err != nil {
		return err
	}
	if r.receipt.Fresh = r.Fresh; r.Fresh {
		return r.makeView()
	}
	return r.chooseOutput()
}

// chooseOutput picks a place in a root, so that it goes even if this process is killed.
func (r *run) chooseOutput() error {
	for _, parent := range append([]string{"/var/tmp", "/tmp", r.store.User.Home}, r.e.Roots()...) {
		parent, err := filepath.EvalSymlinks(parent)
		output := filepath.Join(parent, "scrub-output-"+strings.ToLower(rand.Text()[:12]))
		if err == nil && r.scope.Decide(output).Wiped() && isFolder(parent) && r.allowed(parent, unix.W_OK|unix.X_OK) {
			r.output = output
			return nil
		}
	}
	return fault.New("add /tmp to shared in the policy", "the task user can write in no root, so there is no place for $SCRUB_OUTPUT")
}

// allowed reports whether the task user has these rights to a path.
func (r *run) allowed(path string, rights uint32) bool {
	return spawn.OnThread(r.store.User, func() error { return unix.Access(path, rights) }) == nil
}
