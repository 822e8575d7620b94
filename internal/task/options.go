package task

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

// readOptions refuses whatever can be refused before the gate changes anything.
func (r *run) readOptions() (err error) {
	switch {
	case len(r.Command) == 0 || r.Command[0] == "":
		return fault.New("name it after --, as in `scrub run -- make test`", "there is no command to run")
	case r.Confine && !restartable.Load():
		return errNoStages
	case r.Timeout < 0:
		return fault.New("give a positive duration, such as 30m", "the timeout is negative")
	}
	if err := r.readVariables(); err != nil {
		return err
	}
	if r.Inputs, err = resolveInputs(r.Inputs); err != nil {
		return err
	}
	if r.Dir != "" {
		r.Dir, err = filepath.Abs(r.store.User.Expand(r.Dir))
	} else if here, lost := unix.Getwd(); lost == nil && r.allowed(here, unix.X_OK) {
		r.Dir = here
	} else {
		r.Dir = r.store.User.Expand(append(slices.Clip(r.e.Policy.Workspaces), "~")[0])
	}
	if err != nil {
		return err
	}
	return r.readCarries()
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
	if err := r.findBundles(ctx); err != nil {
		return err
	}
	// It lies in a root, so that it goes even if this process is killed.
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
