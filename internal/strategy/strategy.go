// Package strategy says what a way of keeping tasks apart must do. A task's strategy is
// chosen once, as it opens, and nothing outside its own package asks which one it is.
package strategy

import (
	"context"
	"os/exec"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/filework"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/warm"
	"github.com/scrub/scrub/watch"
)

// Strategy is one such way.
type Strategy interface {
	// Isolates reports whether a task's writes stay off the machine. Such a task is closed
	// without a wipe, inherits nothing of its caller's, and may have company if it is confined.
	Isolates() bool
	// Check refuses an enrolment on which no such task can run.
	Check() error
	// Shortfalls says how such a task falls short of the usual on this machine.
	Shortfalls() []string
	// Open makes the space of a task that has passed the gate.
	Open(ctx context.Context, s Spec) (Space, error)
	// Reopen returns the space of a task on the record.
	Reopen(t *ledger.Task) Space
	// Tidy drops the spaces that a crash has left off the record.
	Tidy(ctx context.Context) error
}

// Spec describes a task's space.
type Spec struct {
	ReadOnly []string // its inputs
	Confined bool     // each of its commands will be
	Disk     int64    // that it may write there; 0 for the default
	Try      bool     // fail now, if the first command could not enter it
}

// Space is where one task works.
type Space interface {
	// Describe fills in what the record needs to reopen it.
	Describe(t *ledger.Task)
	// Output returns the place of $SCRUB_OUTPUT.
	Output() (Output, error)
	// Shows reports whether a command would find what the machine has at a path.
	Shows(path string) bool
	// Outdated reports whether the system has changed since the space was made, in a way that a
	// task there might not see whole.
	Outdated() bool
	// Warm gives the task its copy of the warm folders, until the space is closed. inside is a
	// process that is there already, or 0.
	Warm(ctx context.Context, c *warm.Copy, inside int) error
	// Enter readies a command and its bounds to run there.
	Enter(cmd *exec.Cmd, b *sandbox.Bounds) error
	// Watch has a journal follow what the task writes.
	Watch(o *watch.Options, confined bool)
	// Isolation judges what the init of a command saw. With fixed, that could not change its mounts.
	Isolation(saw sandbox.Testimony, fixed bool) []audit.Row
	// Do works in the task's files.
	Do(ctx context.Context, o filework.Order) (filework.Result, error)
	// DropOutput removes $SCRUB_OUTPUT once it is collected, so that it is no finding.
	DropOutput(ctx context.Context)
	// Close saves what is to outlive the task, undoes the rest, and proves that.
	Close(ctx context.Context, c Closing) (*audit.Report, error)
	// Abandon gives up a space whose task never came onto the record.
	Abandon(ctx context.Context) error
}

// Output is where $SCRUB_OUTPUT lies, for the task and for scrub.
type Output struct{ Inside, Outside string }

// Closing adjusts the end of a task.
type Closing struct {
	Run       string // "" for a scrub alone
	Own       bool   // the task's own run or hook makes it, as soon as that has ended
	AtGate    bool   // a gate makes it, which would know of any task
	Full      bool
	Workspace string // see proof.VerifyOptions
	// Read is when the machine was found clean, if nothing of the task's has run outside its
	// space since: see proof.Isolated.
	Read time.Time
}
