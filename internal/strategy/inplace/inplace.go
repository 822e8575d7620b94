// Package inplace is the strategy that works everywhere: the task runs on the machine
// itself, and a wipe then undoes all that differs from the baseline.
package inplace

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/filework"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/watch"
)

const outputPrefix = "scrub-output-"

type inPlace struct{ strategy.Host }

// New returns the strategy for a host.
func New(h strategy.Host) strategy.Strategy { return inPlace{h} }

func (inPlace) Isolates() bool             { return false }
func (inPlace) Check() error               { return nil }
func (inPlace) Shortfalls() []string       { return nil }
func (inPlace) Tidy(context.Context) error { return nil }

func (s inPlace) Open(context.Context, strategy.Spec) (strategy.Space, error) {
	return &machine{Host: s.Host}, nil
}

// Reopen also takes no task, for a scrub alone.
func (s inPlace) Reopen(t *ledger.Task) strategy.Space {
	m := &machine{Host: s.Host}
	if t != nil {
		m.output = t.Output
	}
	return m
}

// machine is the space of a task in place.
type machine struct {
	strategy.Host
	output string // chosen for the first command
}

func (*machine) Describe(t *ledger.Task)                       { t.Strategy = ledger.InPlace }
func (*machine) Shows(string) bool                             { return true }
func (*machine) Outdated() bool                                { return false }
func (*machine) Watch(*watch.Options, bool)                    {}
func (*machine) Isolation(sandbox.Testimony, bool) []audit.Row { return nil }

// Output picks a place in a root, so that it goes even if this process is killed.
func (m *machine) Output() (strategy.Output, error) {
	if m.output != "" {
		return strategy.Output{Inside: m.output, Outside: m.output}, nil
	}
	now, err := m.Scope()
	if err != nil {
		return strategy.Output{}, err
	}
	for _, parent := range append([]string{"/var/tmp", "/tmp", m.User.Home}, m.Roots()...) {
		parent, err := filepath.EvalSymlinks(parent)
		output := filepath.Join(parent, outputPrefix+strings.ToLower(rand.Text()[:12]))
		if err == nil && now.Decide(output).Wiped() && spawn.Allowed(m.User, parent+"/.", unix.W_OK|unix.X_OK) {
			m.output = output
			return m.Output()
		}
	}
	return strategy.Output{}, fault.New("add /tmp to shared in the policy", "the task user can write in no root, so there is no place for $SCRUB_OUTPUT")
}

func (m *machine) DropOutput(ctx context.Context) {
	_ = m.Abandon(ctx) // what is left of it is residue, and the scrub says so
}

func (m *machine) Abandon(ctx context.Context) error {
	now, err := m.Scope()
	if err != nil || m.output == "" {
		return err
	}
	return tree.Remove(ctx, now.Permit(scope.Wipe), m.output)
}

func (m *machine) Do(ctx context.Context, o filework.Order) (filework.Result, error) {
	now, err := m.Scope()
	if err != nil {
		return filework.Result{}, err
	}
	return filework.Do(ctx, m.Enrolment, now, o)
}

func (m *machine) Enter(cmd *exec.Cmd, b *sandbox.Bounds) error {
	err := spawn.OnThread(m.User, func() error { return os.Mkdir(m.output, 0o700) })
	if err != nil && !errors.Is(err, os.ErrExist) {
		return fault.New("make room there", "cannot make $SCRUB_OUTPUT: %w", err)
	}
	if !spawn.Allowed(m.User, cmd.Dir+"/.", unix.X_OK) {
		return fault.New("name another with --dir", "%s cannot enter %s on the clean machine", m.User.Name, cmd.Dir)
	}
	if err := m.findProgram(cmd); err != nil {
		return err
	}
	if b.Unconfined {
		b.ReadOnly = nil
		return nil
	}
	b.Guarded, b.Hidden = []string{m.PolicyFile}, m.Hidden()
	for _, root := range m.Baseline.Roots {
		if root.Zone == tree.Guard {
			b.Guarded = append(b.Guarded, root.Path)
		} else if !slices.Contains(b.ReadOnly, root.Path) {
			b.Writable = append(b.Writable, root.Path)
		}
	}
	return m.keepApart(b)
}

// findProgram looks for it as the task would: on its PATH, and with its rights.
func (m *machine) findProgram(cmd *exec.Cmd) error {
	name := cmd.Path
	err := spawn.OnThread(m.User, func() (err error) {
		cmd.Path, err = spawn.Search(name, cmd.Dir, cmd.Env)
		return err
	})
	switch {
	case errors.Is(err, os.ErrNotExist):
		return fault.Mark(sandbox.ErrNotFound, fault.New("give its full path, or pass your own PATH with --env PATH", "%s: command not found", name))
	case err != nil:
		return fault.Mark(sandbox.ErrNoExec, fault.New("make it a file that "+m.User.Name+" may execute", "%s: %w", name, err))
	}
	return nil
}
