// Package leakcheck runs the back-to-back test. Task A, a login shell of the
// task user, plants a marker on every surface; a second shell shows that the
// markers can be seen; a cleanup runs; and task B, a fresh shell, looks again.
//
// Everything is planted, looked for and taken back with the task user's rights.
package leakcheck

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/verdict"
)

// Options says where to plant markers.
type Options struct {
	User      string   // the task user; "" is the caller
	Home      string   // replaces the user's home
	Workspace string   // "" leaves out the workspace's rows
	Temp      []string // nil means the usual temp folders

	// FilesOnly starts no daemon, touches no IPC or keyring, and writes only
	// below the home, the workspace and the folders that Temp names.
	FilesOnly bool

	// Covers says whether the cleanup is meant to reach a path. Nothing is
	// planted anywhere else. Nil means everywhere.
	Covers func(path string) bool

	// Gaps names what the cleanup says that it cannot list: "System V shared memory"
	// or "POSIX message queues". Nothing is planted there.
	Gaps []string

	// Ledger is a file that lists the markers while they are out, so that the
	// next Run or TakeBack can remove them after a crash. Its folder must exist.
	Ledger string
}

// Result is what the test showed.
type Result struct {
	Check   audit.Check // a row for each surface; holds no marker's value
	Environ []byte      // task B's variables, each ended by a NUL
}

// Run tests cleanup. It runs the user's login files, so call it only on a
// machine whose files are trusted. Whatever happens, it takes back the markers
// that are left, and touches nothing where none is. If that fails, the error
// comes with a valid Result.
//
// While one of its shells runs, a process that has no other child is a child subreaper.
func Run(ctx context.Context, o Options, cleanup func(context.Context) error) (result Result, err error) {
	t, err := open(o)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, t.close()) }()

	if err := t.plant(ctx); err != nil {
		return abandoned(ctx, "task A", err)
	}
	before, err := t.look(ctx)
	if err != nil {
		return abandoned(ctx, "the control", err)
	}
	if err := cleanup(ctx); err != nil {
		return Result{}, err
	}
	t.awaitDying()
	after, err := t.look(ctx)
	if err != nil {
		return abandoned(ctx, "task B", err)
	}
	rows := make([]audit.Row, len(t.markers))
	for i, m := range t.markers {
		rows[i] = m.row(before, after)
	}
	return Result{Check: verdict.Check(audit.BackToBackCheck, rows), Environ: after.environ}, nil
}

// TakeBack removes the markers that a killed Run left in o.Ledger.
func TakeBack(o Options) error {
	t, err := open(o)
	if err != nil {
		return err
	}
	return t.close()
}

// abandoned turns a shell that would not work into an unproven check.
func abandoned(ctx context.Context, who string, err error) (Result, error) {
	if ctx.Err() != nil {
		return Result{}, ctx.Err()
	}
	if !errors.Is(err, errShell) {
		return Result{}, err
	}
	check := verdict.Check(audit.BackToBackCheck, []audit.Row{{Name: who, Result: audit.CheckUnproven, Detail: err.Error()}})
	check.Detail = who + ": " + err.Error()
	return Result{Check: check}, nil
}

// trial is one run of the test.
type trial struct {
	Options
	user    *account.User
	ledger  *ledger
	out     outstanding
	secret  string // starts every marker's value, and appears in no name
	markers []*marker
	daemons daemons
	adopts  bool // the program had no child of its own as the trial began
}

// open locks the ledger and settles whatever an earlier run left in it.
func open(o Options) (*trial, error) {
	user, err := account.Current()
	if o.User != "" {
		user, err = account.Lookup(o.User)
	}
	if err != nil {
		return nil, err
	}
	if o.Home != "" {
		user.Home = filepath.Clean(o.Home)
	}
	t := &trial{Options: o, user: user, secret: secretPrefix + randomHex(12), adopts: spawn.MayAdopt()}
	t.ledger, err = openLedger(o.Ledger)
	if err != nil {
		return nil, err
	}
	t.out, err = t.ledger.read()
	if err == nil {
		err = t.takeBack()
	}
	if err == nil {
		err = t.ledger.clear()
	}
	if err != nil {
		t.ledger.keep()
		return nil, err
	}
	t.out = newOutstanding()
	return t, nil
}

func (t *trial) close() error {
	err := t.takeBack()
	t.daemons.release()
	if err != nil {
		t.ledger.keep()
		return err
	}
	return t.ledger.discard()
}

func (t *trial) asUser(work func()) error {
	return spawn.OnThread(t.user, func() error { work(); return nil })
}
