package task

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/tripwire"
)

func (r *command) readOptions() (err error) {
	switch {
	case len(r.Command) == 0 || r.Command[0] == "":
		return fault.New("name it after --, as in `scrub run -- make test`", "there is no command to run")
	case r.Timeout < 0:
		return fault.New("give a positive duration, such as 30m", "the timeout is negative")
	}
	r.readAccount()
	if err := r.readVariables(); err != nil {
		return err
	}
	r.Inputs, err = resolveInputs(r.Inputs)
	if err != nil {
		return err
	}
	if err := cmp.Or(r.readBounds(), r.readTripwires()); err != nil {
		return err
	}
	if err := stage.Check(); (r.Confine || r.apart()) && err != nil {
		return err
	}
	return r.readCarries()
}

func (r *command) readDir() (err error) {
	r.implicitDir = r.Dir == ""
	if !r.implicitDir {
		r.Dir, err = filepath.Abs(r.expand(r.Dir))
	} else if here, lost := unix.Getwd(); lost == nil && spawn.Allowed(r.e.User, here, unix.X_OK) {
		r.Dir = here
	} else {
		r.Dir = r.workspace()
	}
	return err
}

// workspace returns the policy's innermost around the task's folder, or else its first, or the home.
func (r *command) workspace() string {
	var found string
	for _, folder := range r.e.Policy.Workspaces {
		folder = r.expand(folder)
		if pattern.Within(r.scope.Real(folder), r.scope.Real(r.Dir)) && len(folder) > len(found) {
			found = folder
		}
	}
	return cmp.Or(found, r.expand(append(slices.Clip(r.e.Policy.Workspaces), "~")[0]))
}

// expand reads "~" as the task user's home, and "~NAME" as a shell would.
func (r *command) expand(path string) string {
	first, rest, _ := strings.Cut(path, "/")
	if name, ok := strings.CutPrefix(first, "~"); ok && name != "" {
		if user, err := account.Lookup(name); err == nil {
			return filepath.Join(user.Home, rest)
		}
	}
	return r.store.User.Expand(path)
}

// absolute reads a path of a flag, from the task's folder.
func (r *command) absolute(path string) string {
	path = r.expand(path)
	if !filepath.IsAbs(path) {
		return filepath.Join(r.Dir, path)
	}
	return filepath.Clean(path)
}

func (r *command) readTripwires() error {
	r.Tripwires = slices.Concat(r.e.Policy.Task.Tripwires, r.Tripwires)
	for i, wire := range r.Tripwires {
		r.Tripwires[i] = r.absolute(wire)
		if r.isolated { // it may exist only in the view
			continue
		}
		r.Tripwires[i] = enrolment.Resolved(r.Tripwires[i])
		if _, err := tripwire.Check(r.Tripwires[i]); err != nil {
			return err
		}
	}
	r.Tripwires = slices.Compact(slices.Sorted(slices.Values(r.Tripwires)))
	return nil
}

func (r *command) readEvidence() error {
	if slices.Contains(slices.Concat(r.Tripwires, r.Collect, r.Bounds.Hide), "") {
		return fault.New("name one; a variable may be unset", "a path to hide, collect or make a tripwire of is empty")
	}
	r.Collect = slices.Clone(r.Collect)
	for i, glob := range r.Collect {
		glob = r.expand(glob)
		if !filepath.IsAbs(glob) {
			glob = filepath.Join(pattern.Quote(r.Dir), glob)
		}
		if !pattern.Valid(glob) {
			return fault.New("write a glob such as 'reports/**/*.xml', in quotes", "cannot collect %q", glob)
		}
		r.Collect[i] = glob
	}
	root := r.scope.Root(r.scope.Real(r.workspace()))
	restored := root != nil && root.Zone == tree.Restore
	if r.Diff && (len(r.e.Policy.Workspaces) == 0 || !restored) {
		return fault.New("name one under both workspaces and restore in the policy", "there is no workspace to make a diff of")
	}
	return nil
}

// Assignments returns the entries of --env as NAME=VALUE. A bare name gets this process's value.
func Assignments(entries []string) (all []string, err error) {
	for _, entry := range entries {
		name, value, given := strings.Cut(entry, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if !given || name == "" {
			return nil, fault.New("export it, or write --env NAME=VALUE; sudo needs --preserve-env=NAME", "--env names a variable that is not set: %q", name)
		}
		all = append(all, name+"="+value)
	}
	return all, nil
}

// readVariables makes the task's environment: the recorded login's, the
// terminal's type, and what was named. Later entries win.
func (r *command) readVariables() error {
	r.env, r.tokens = r.login(), map[string]string{}
	if term, ok := os.LookupEnv("TERM"); ok && r.onTerminal() {
		r.env = append(r.env, "TERM="+term)
	}
	named, err := Assignments(r.Env)
	if err != nil {
		return err
	}
	r.env = append(r.env, named...)
	r.Secrets = slices.Compact(slices.Sorted(slices.Values(r.Secrets)))
	for _, name := range r.Secrets {
		r.tokens[name] = os.Getenv(name)
		if r.tokens[name] == "" {
			// The name is not quoted: the token may have been given in its place.
			return fault.New("export the token and give --secret its variable's name, never its value; sudo needs --preserve-env=NAME",
				"--secret names a variable that is empty or not set")
		}
		r.env = append(r.env, name+"="+r.tokens[name])
		redact.Conceal(r.tokens[name])
	}
	if err := r.readBrokers(); err != nil {
		return err
	}
	return r.checkTraceable()
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

// inWipedRoot reports whether a path lies under restore or shared, kept or not.
func (r *command) inWipedRoot(path string) bool {
	root := r.scope.Root(path)
	return root != nil && root.Zone != tree.Guard
}
