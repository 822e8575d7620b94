package enrolment

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Enrolment is a setup with its baseline.
type Enrolment struct {
	Setup
	Baseline *state.Manifest
	Boot     *state.Manifest // nil if there is none; it may be of an earlier boot
}

// Open loads an enrolment and, unless it is opened read-only, locks it until Close.
func Open(o Options) (*Enrolment, error) { return Await(context.Background(), o, Wait{}) }

// Await is Open for a caller that waits for its turn.
func Await(ctx context.Context, o Options, w Wait) (*Enrolment, error) {
	site, err := Locate(o)
	if err != nil {
		return nil, err
	}
	if !site.Store.Has(state.Baseline) {
		return nil, site.NotEnrolled()
	}
	if !o.ReadOnly {
		if err := site.Lock(ctx, w); err != nil {
			return nil, err
		}
	}
	e, err := Load(site)
	if err != nil {
		site.Store.Unlock()
		return nil, err
	}
	return e, nil
}

// Load is Open for a site that the caller has located, and locked if it will change it.
func Load(site Site) (*Enrolment, error) {
	baseline, err := site.loadBaseline()
	if err != nil {
		return nil, err
	}
	site, err = site.For(baseline.User)
	if err != nil {
		return nil, err
	}
	if site.User.UID == 0 && baseline.Home != "" { // a task may have edited /etc/passwd
		site.User.Home = baseline.Home
	}
	if err := cmp.Or(site.CheckCustody(), site.checkMachine(baseline)); err != nil {
		return nil, err
	}
	if site.User.UID == 0 && site.Store.Locked() {
		site.reclaim()
	}
	setup, err := site.ReadPolicy()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New("put it back, or name it with --policy", "the policy %s is missing, so nothing was done", site.PolicyFile)
	} else if err != nil {
		return nil, err
	}
	e := &Enrolment{Setup: setup, Baseline: baseline}
	if e.PolicyEdited() || site.Options.Expect != "" { // the files have a say in what the edit means, and in the digest
		if err := e.Fill(); err != nil {
			return nil, err
		}
	}
	e.InferReach()
	if want := site.Options.Expect; want != "" && !strings.EqualFold(strings.TrimSpace(want), e.Digest()) {
		return nil, fault.New("if the change was not yours, discard this machine; `scrub baseline show` prints the digest",
			"baseline and policy have digest %s, not the expected one, so nothing was done", e.Digest())
	}
	if site.Store.Has(state.Boot) {
		e.Boot, err = site.Store.Load(state.Boot)
		if err != nil {
			return nil, fault.New("remove "+site.Store.Path(string(state.Boot))+", reboot and run `scrub baseline boot`", "%w", err)
		}
	}
	return e, nil
}

// InferReach completes a baseline that has just been read, if it is too old to have stored its reach.
func (e *Enrolment) InferReach() {
	e.Baseline.InferReach(e.User, e.Policy.Digest(), func() *state.Reach {
		now, _ := e.Scope() // Drifts reports that the mounts are missing
		return e.Reach(now, nil)
	})
}

func (s Site) loadBaseline() (*state.Manifest, error) {
	if s.Options.Outline {
		if m, err := s.Store.Header(state.Baseline); err == nil && m.LookedAt(aspect.Reach) {
			return m, nil
		}
	}
	return s.Store.Load(state.Baseline)
}

// Fill reads the recorded files of an enrolment that was opened in outline. Whatever
// compares the machine with them calls it first.
func (e *Enrolment) Fill() error {
	if !e.Baseline.Outline || len(e.Options.Unchanged) > 0 {
		return nil
	}
	whole, err := e.Store.Load(state.Baseline)
	if err != nil {
		return err
	}
	if whole.Digest != e.Baseline.Digest {
		return fault.New("run the command again", "the baseline has just been changed%s", NothingDone)
	}
	*e.Baseline = *whole
	return e.checkMachine(whole)
}

// Close releases the lock.
func (e *Enrolment) Close() { e.Store.Unlock() }

// With returns the enrolment with other records.
func (s Setup) With(baseline, boot *state.Manifest) *Enrolment { return &Enrolment{s, baseline, boot} }

// Sparing returns the enrolment with more of a job's needs spared.
func (e *Enrolment) Sparing(more scope.Job) *Enrolment {
	wider := *e
	wider.Options.Job = e.Options.Job.And(more)
	return &wider
}

// Digest identifies the baseline together with the meaning of the policy.
func (e *Enrolment) Digest() string {
	sum := sha256.Sum256([]byte(e.Baseline.Digest + e.Policy.Digest()))
	return hex.EncodeToString(sum[:])
}

// PolicyEdited reports whether the policy is not the one that was recorded.
func (e *Enrolment) PolicyEdited() bool { return e.Policy.Digest() != e.Baseline.Policy }

// Saved returns the store of what tasks hand on.
func (e *Enrolment) Saved() saved.Store { return saved.Store{State: e.Store, Bounds: e.Policy.Saved} }

// Trusted reports whether tasks are unable to alter scrub's policy and state.
func (e *Enrolment) Trusted() bool { return e.Distrust() == "" }

// Distrust says why a hostile task could edit scrub itself, or returns "".
func (e *Enrolment) Distrust() string {
	switch {
	case e.User.UID == 0:
		return "tasks run as root"
	case os.Geteuid() != 0:
		return "scrub runs as the task user"
	case len(e.Baseline.Privileges) > 0:
		return "tasks can become root (" + strings.Join(e.Baseline.Privileges, ", ") + ")"
	}
	return ""
}

// DoubtsShortcuts reports whether stamps and memos must not be believed yet: the
// caller has pinned the digest, which does not cover them, and a task could forge them.
func (e *Enrolment) DoubtsShortcuts() bool {
	return e.Options.Expect != "" && !e.Trusted() && !e.Baseline.Rehashed
}

// RecordsLeak reports whether the records of a run would hand the next task what
// a scrub has just taken from it.
func (e *Enrolment) RecordsLeak() bool { return !e.Trusted() && !e.Observing() }

// ThisBoot returns the record that describes the present boot, or nil.
func (e *Enrolment) ThisBoot() *state.Manifest {
	switch now := proc.Boot(); {
	case e.Baseline.Boot == now:
		return e.Baseline
	case e.Boot != nil && e.Boot.Boot == now && e.Baseline.Continues(e.Boot.Base):
		return e.Boot
	}
	return nil
}

// Records returns the baseline, and then this boot's record if that is another.
func (e *Enrolment) Records() []*state.Manifest {
	if boot := e.ThisBoot(); boot != nil && boot != e.Baseline {
		return []*state.Manifest{e.Baseline, boot}
	}
	return []*state.Manifest{e.Baseline}
}

// Roots returns the paths of all recorded roots, guarded ones too.
func (e *Enrolment) Roots() []string { return tree.Paths(e.Baseline.Roots) }

// Copies returns the stored content of the recorded files.
func (e *Enrolment) Copies() *state.Store { return e.Store.Store(e.Baseline, e.Boot) }

// PresentRoots returns the recorded roots as they hold in this boot.
func (e *Enrolment) PresentRoots() []tree.Root {
	roots, now := slices.Clone(e.Baseline.Roots), e.ThisBoot()
	if now == e.Baseline {
		return roots
	}
	var booted []tree.Root
	if now != nil {
		booted = now.Roots
	}
	for i, root := range roots {
		if !discover.Volatile(root) {
			continue
		}
		if fresh := tree.Innermost(booted, root.Path); fresh != nil && fresh.Path == root.Path {
			roots[i].Node, roots[i].InPlace = fresh.Node, fresh.InPlace
		} else {
			roots[i].Expired = !slices.Contains(discover.RuntimeFiles(), root.Path)
		}
	}
	for _, root := range booted { // those on a mount of this boot
		if !slices.Contains(e.Roots(), root.Path) && !e.WaivedMounts()(root.Path) {
			roots = append(roots, root)
		}
	}
	return roots
}

// WaivedMounts returns a function that reports whether the policy keeps the mount
// that holds a path, or acknowledges it as a gap.
func (e *Enrolment) WaivedMounts() func(path string) bool {
	return e.keepMatcher(func(keep rules.Keep) string { return cmp.Or(keep.Mount, keep.Gap) })
}

// KeptMounts is WaivedMounts without the gaps.
func (e *Enrolment) KeptMounts() func(path string) bool {
	return e.keepMatcher(func(keep rules.Keep) string { return keep.Mount })
}

func (e *Enrolment) keepMatcher(globOf func(rules.Keep) string) func(path string) bool {
	var globs []string
	for _, keep := range e.Policy.Keep {
		if glob := globOf(keep); filepath.IsAbs(e.User.Expand(glob)) {
			globs = append(globs, glob)
		}
	}
	return scope.Build(scope.Facts{User: e.User, Policy: e.Policy, Links: e.Links()}).Matcher(globs...)
}

// Scope returns what may be touched now; see Facts for the error.
func (e *Enrolment) Scope() (*scope.Scope, error) { return e.ScopeOf(e.PresentRoots(), e.Links()) }

// Ignorer returns a function that reports whether a path is kept, a cache or
// scrub's own. Any goroutine may call it.
func (e *Enrolment) Ignorer() func(path string) bool {
	now, _ := e.Scope() // without the mounts, fewer names are ignored
	return func(path string) bool { return now.Decide(path).Exempt() }
}

// RecordedContent returns the start of a file as the baseline has it.
func (e *Enrolment) RecordedContent(path string, limit int64) ([]byte, error) {
	root := tree.Innermost(e.PresentRoots(), path)
	if root == nil || root.Zone == tree.Guard {
		return nil, os.ErrNotExist
	}
	return root.Find(path).Content(e.Copies(), limit)
}

// NewReport starts the report of a command.
func (e *Enrolment) NewReport(command string) *audit.Report {
	return &audit.Report{
		Command: command, User: e.User.Name, Observe: e.Observing(), Started: time.Now(),
		Digest: e.Digest(), Recorded: e.Baseline.Recorded,
	}
}

// Handover returns the part of the state folder that holds tasks' files.
func (e *Enrolment) Handover() handover.Store {
	return handover.Store{Dir: e.StateDir(), User: e.User, Policy: e.Policy}
}

// Shipper returns what ships logs, into this much room if that is set.
func (e *Enrolment) Shipper(room *state.Room) (handover.Shipper, error) {
	now, err := e.Scope()
	shipper := handover.Shipper{Store: e.Handover(), Scope: now}
	shipper.Room = room
	return shipper, err
}
