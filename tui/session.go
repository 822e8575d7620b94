package tui

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/triage"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/scrub"
	"github.com/scrub/scrub/watch"
)

var errNotEnrolled = fault.New("`scrub init` records one", "this machine has no baseline")

// session is the machine, made safe to call from background work.
type session struct {
	ctx  context.Context
	stop context.CancelFunc

	machine    *scrub.Machine // nil if there is no baseline
	options    scrub.Options
	workspaces []string

	// These do not change, so the interface may read them at any time.
	source, locked string
	policyFile     string
	observing      bool

	use  sync.RWMutex // shared by whatever looks; held alone to change the machine or close it
	turn sync.Mutex   // one audit at a time

	found mailbox[audit.Finding]
	doing atomic.Pointer[stage]
}

// stage is what the machine is busy with.
type stage struct {
	name  string
	since time.Time
	files atomic.Int64
	found atomic.Int64
}

func openSession(ctx context.Context, o scrub.Options, workspaces []string) (*session, error) {
	s := &session{workspaces: workspaces}
	s.begin("starting")
	o.Progress = func(p scrub.Progress) { s.doing.Load().files.Store(p.Files) }
	readOnly := "scrub tui was started with --read-only"
	machine, err := scrub.Open(o)
	if err != nil && !o.ReadOnly && isServing(o) {
		o.ReadOnly, readOnly = true, "scrub serve has the machine; change it with scrub baseline update --wait"
		machine, err = scrub.Open(o)
	}
	s.options = o
	switch {
	case errors.Is(err, scrub.ErrNoBaseline) && o.Expect == "":
		s.source, s.locked = "no baseline", "there is no baseline; scrub init records one"
	case err != nil:
		return nil, err
	default:
		s.machine, s.source = machine, safe(machine.User())
		s.policyFile, s.observing = machine.PolicyFile(), machine.Policy().Mode == rules.Observe
		if o.ReadOnly {
			s.locked = readOnly
		}
	}
	s.ctx, s.stop = context.WithCancel(ctx)
	return s, nil
}

func isServing(o scrub.Options) bool {
	health, err := scrub.Health(o)
	return err == nil && len(health.Users) == 1 && health.Users[0].Phase != ""
}

// close stops the work in hand and waits for it, so the lock outlasts every change.
func (s *session) close() {
	s.stop()
	s.use.Lock()
	defer s.use.Unlock()
	if s.machine != nil {
		s.machine.Close()
	}
}

// looking runs work that only reads the machine.
func looking[T any](s *session, work func() (T, error)) (none T, _ error) {
	s.use.RLock()
	defer s.use.RUnlock()
	if err := s.ctx.Err(); err != nil {
		return none, err
	}
	return work()
}

func (s *session) begin(name string) *stage {
	now := &stage{name: name, since: time.Now()}
	s.doing.Store(now)
	return now
}

func (s *session) progress() string {
	now := s.doing.Load()
	parts := []string{now.name}
	if files := now.files.Load(); files > 0 {
		parts = append(parts, count(files, "file"))
	}
	if found := now.found.Load(); found > 0 {
		parts = append(parts, number(found)+" found")
	}
	return join(append(parts, time.Since(now.since).Truncate(time.Second).String())...)
}

// audit sends findings to s.found as they come, if stream is set.
func (s *session) audit(stream bool) (*audit.Report, error) {
	return looking(s, func() (*audit.Report, error) {
		s.turn.Lock()
		defer s.turn.Unlock()
		now := s.begin("auditing")
		if s.machine == nil {
			return scrub.AuditKnown(s.ctx, s.options, s.workspaces)
		}
		return triage.Audit(s.ctx, s.machine, func(f audit.Finding) {
			now.found.Add(1)
			if stream {
				s.found.put(f)
			}
		})
	})
}

// apply has the machine to itself, since it changes it.
func (s *session) apply(p *triage.Plan) (*triage.Applied, error) {
	s.use.Lock()
	defer s.use.Unlock()
	if err := s.ctx.Err(); err != nil {
		return &triage.Applied{}, err
	}
	return p.Apply(s.ctx, s.machine, func(doing string) { s.begin(doing) })
}

// putBack has the machine to itself. With replace, whatever lies at these very paths gives way.
func (s *session) putBack(run string, paths []string, replace bool) (*scrub.UndoResult, error) {
	s.use.Lock()
	defer s.use.Unlock()
	if err := s.ctx.Err(); err != nil {
		return nil, err
	}
	agreed := func(path string) (bool, error) { return replace && slices.Contains(paths, path), nil }
	return s.machine.Undo(s.ctx, scrub.UndoOptions{Run: run, Paths: paths, Replace: agreed})
}

func (s *session) held() ([]scrub.HeldPath, error) {
	return looking(s, func() ([]scrub.HeldPath, error) { return s.machine.Held("") })
}

func (s *session) inspectHeld(ctx context.Context, run, path string) (*scrub.HeldInspection, error) {
	return looking(s, func() (*scrub.HeldInspection, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return s.machine.InspectHeld(ctx, run, path)
	})
}

func (s *session) receipts() ([]*audit.Receipt, error) { return looking(s, s.machine.Receipts) }

func (s *session) report(run string) (*audit.Report, error) {
	return looking(s, func() (*audit.Report, error) { return s.machine.Report(run) })
}

func (s *session) survivors() (*audit.Report, error) {
	return looking(s, func() (*audit.Report, error) {
		if s.machine == nil {
			return nil, errNotEnrolled
		}
		s.turn.Lock()
		defer s.turn.Unlock()
		return s.machine.Survivors(s.ctx)
	})
}

func (s *session) inspect(f audit.Finding) (*scrub.Inspection, error) {
	return looking(s, func() (*scrub.Inspection, error) {
		if s.machine == nil {
			return scrub.Preview(s.ctx, f)
		}
		return s.machine.Inspect(s.ctx, f)
	})
}

func (s *session) keepFor(f audit.Finding, why string) (rules.Keep, error) {
	return looking(s, func() (rules.Keep, error) { return s.machine.KeepFor(f, why) })
}

// watch hands on what the open task's journal holds so far, and then every
// action as it happens, until the session is closed.
func (s *session) watch(earlier, live func(watch.Event)) (backend string, err error) {
	return looking(s, func() (string, error) {
		if s.machine == nil {
			return "", errNotEnrolled
		}
		watcher, err := watch.Start(s.ctx, watch.Options{Roots: s.machine.Roots(), Skip: s.machine.Ignorer(), Live: live})
		if err != nil {
			return "", err
		}
		since := time.Now()
		if err := triage.OpenJournal(s.machine, func(journal io.Reader) error {
			return watch.Read(journal, func(e watch.Event) {
				if e.Time.Before(since) {
					earlier(e)
				}
			})
		}); err != nil {
			earlier(watch.Event{Time: since, Op: watch.Gap, Why: err.Error()})
		}
		return watcher.Backend(), nil
	})
}

// mailbox carries values from the machine's goroutines to the next frame.
type mailbox[T any] struct {
	lock   sync.Mutex
	values []T
	most   int // if set, older values beyond this many may be dropped
}

func (b *mailbox[T]) put(value T) {
	b.lock.Lock()
	defer b.lock.Unlock()
	if b.most > 0 && len(b.values) >= 2*b.most {
		b.values = append(b.values[:0], b.values[b.most:]...)
	}
	b.values = append(b.values, value)
}

func (b *mailbox[T]) drain() (values []T) {
	b.lock.Lock()
	defer b.lock.Unlock()
	values, b.values = b.values, nil
	return values
}
