package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/rules"
)

// Store is the part of one enrolment's state folder that holds tasks' files.
type Store struct {
	Dir    string
	User   *account.User
	Policy *rules.Policy
	// Needles are those of what the task was given, which are secrets whatever they look like.
	Needles *needle.Set
	// StillWriting says that a process had an output open when it was killed.
	StillWriting bool
	// TasksOwn, if set, tells another account's private file that is the task's from one that may be the machine's.
	TasksOwn func(*os.File) bool
	// Room, if set, is all that there will be: what does not fit is left out, and
	// named. Without it, a full disk is the error NoRoom.
	Room *state.Room
}

// Collect copies a task's output folder into its run's folder and scans the
// copy, noting the result in the receipt. The copy gets the name
// state.OutputsFolder only once it is known to be whole.
func (s Store) Collect(ctx context.Context, from string, r *audit.Receipt) (warnings []string, err error) {
	l, err := list(ctx, from, MaxEntries, nil)
	if err != nil {
		return nil, err
	}
	if len(l.items)+len(l.Skipped) <= 1 && (l.Empty() || l.items[0].is(unix.S_IFDIR)) {
		return nil, nil
	}
	run := state.RunPath(s.Dir, r.Run, "")
	partial, whole := filepath.Join(run, state.IncompleteOutputs), filepath.Join(run, state.OutputsFolder)
	if err := errors.Join(s.discard(ctx, partial), s.discard(ctx, whole)); err != nil {
		return nil, err
	}
	limit := s.Limit()
	l.trim(limit)
	if s.Room != nil {
		l.fit(*s.Room)
	}
	switch err := l.copy(ctx, partial, s.private(from, limit).forOwner()); {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case state.IsFull(err) && s.Room == nil:
		return nil, errors.Join(&NoRoom{l.room(), err}, s.discard(ctx, partial))
	case err != nil:
		l.skip(from, err)
	}
	_ = os.Mkdir(partial, 0o700) // needed only if nothing at all could be copied
	out := &audit.Outputs{Path: partial, Incomplete: r.CutOff}
	if s.StillWriting {
		out.Incomplete = cmp.Or(out.Incomplete, "a process that the task left running was still writing one")
	}
	if len(l.Skipped) > 0 {
		out.Incomplete = cmp.Or(out.Incomplete, fmt.Sprintf("%d could not be copied", len(l.Skipped)))
		warnings = few("output left out: ", l.Skipped)
	}
	if out.Incomplete == "" {
		if err := step.Do(func() error { return os.Rename(partial, whole) }); err != nil {
			return nil, err
		}
		out.Path = whole
	}
	r.Outputs = out
	found, err := s.inspect(ctx, out, "the outputs")
	return append(warnings, found...), err
}

// inspect measures and scans what has arrived.
func (s Store) inspect(ctx context.Context, out *audit.Outputs, what string) (warnings []string, err error) {
	copied, err := list(ctx, out.Path, -1, nil)
	if err != nil {
		return nil, err
	}
	out.Files, out.Bytes = copied.measure()
	result, secrets, given := s.scan(ctx, out.Path, "")
	for _, hit := range given {
		out.Hold(hit.Name)
	}
	out.Scan, out.Secrets = string(result), len(secrets)
	if result == audit.CheckUnproven {
		warnings = append(warnings, what+" could not be scanned for secrets in full")
	}
	return append(warnings, few(what+" hold a secret: ", secrets)...), ctx.Err()
}

// trim leaves out the files that would take the total over the limit.
func (l *Listing) trim(limit int64) {
	kept := l.items[:0]
	for _, i := range l.items {
		if i.is(unix.S_IFREG) {
			if i.stat.Size > limit {
				l.skip(i.path, ErrTooLarge)
				continue
			}
			limit -= i.stat.Size
		}
		kept = append(kept, i)
	}
	l.items = kept
}

// copy goes through an archive, so that unpack's checks apply.
func (l *Listing) copy(ctx context.Context, dest string, p packing) error {
	r, w := io.Pipe()
	packed := make(chan struct{})
	go func() {
		defer close(packed)
		w.CloseWithError(l.pack(ctx, w, p))
	}()
	err := unpack(ctx, r, dest, p.maxBytes)
	_ = r.Close() // never fails
	<-packed
	return err
}

// scan looks for secrets below root, and names each as if root were shown.
func (s Store) scan(ctx context.Context, root, shown string) (_ audit.Result, secrets []string, given []needle.Hit) {
	given = s.Needles.Search(ctx, root, nil)
	policy := s.Policy.Scan
	policy.Rules = s.User.Expand(policy.Rules)
	result, err := scan.Run(ctx, scan.Options{Paths: []string{root}, Policy: policy, Key: state.At(s.Dir).FingerprintKey()})
	if err != nil {
		result = scan.Result{Check: audit.Check{Result: audit.CheckUnproven}}
	}
	for _, f := range result.Findings {
		name, _ := filepath.Rel(root, f.Name) // both are absolute
		secrets = append(secrets, fmt.Sprintf("%s:%d (%s, %s)", filepath.Join(shown, name), f.Line, f.Rule, f.Fingerprint))
	}
	if len(given) > 0 {
		result.Check.Result = audit.CheckFailed
	}
	return result.Check.Result, append(secrets, describeHits(given, root, shown)...), given
}

func (s Store) discard(ctx context.Context, path string) error {
	return state.At(s.Dir).Remove(ctx, path)
}

// few turns the first of many texts into warnings, and counts the rest.
func few(prefix string, texts []string) (warnings []string) {
	const most = 10
	for _, text := range texts[:min(most, len(texts))] {
		warnings = append(warnings, prefix+text)
	}
	if len(texts) > most {
		warnings = append(warnings, fmt.Sprintf("%sand %d more", prefix, len(texts)-most))
	}
	return warnings
}
