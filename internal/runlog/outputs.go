package runlog

import (
	"cmp"
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/seal"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
)

// leftOut says why a task's outputs, collected files or diff are not whole, or returns "".
func leftOut(r *audit.Receipt) string {
	for _, saved := range []*audit.Outputs{r.Outputs, r.Collected, r.Diff} {
		if saved != nil && saved.Incomplete != "" {
			return saved.Incomplete
		}
	}
	return ""
}

// checkOutputs keeps a task that seems to have succeeded from passing if an output is lost.
// A gate's verdict is not for that task.
func (l *Log) checkOutputs(ctx context.Context, receipt *audit.Receipt, r *audit.Report, f Filing) {
	why := leftOut(receipt)
	if l.e.RecordsLeak() {
		if err := l.sealOutputs(ctx, receipt.Run, r); err != nil && len(l.e.Policy.Ship) == 0 {
			why = "they could not be sealed, and the next task could have read them: " + err.Error()
			verdict.WarnAnyone(r, "the outputs of run "+receipt.Run+" are lost")
		}
	}
	failed := receipt.Exit != nil && *receipt.Exit != 0 || receipt.Exit == nil && receipt.CutOff != ""
	if why != "" && !failed && !f.AtGate {
		r.Checks = append(r.Checks, audit.Check{Name: audit.HandoverCheck, Result: audit.CheckUnproven, Detail: "not all of the task's outputs were saved: " + why})
		r.Next = cmp.Or(r.Next, "put only files and folders among the outputs, within the policy's limit; `scrub undo "+receipt.Run+" --to DIR` copies what was held")
	}
}

// sealOutputs leaves the plain ones, which may yet be shipped. It never replaces an archive,
// since after a crash some of those may have gone.
func (l *Log) sealOutputs(ctx context.Context, run string, r *audit.Report) error {
	path := l.path(run, state.SealedOutputs)
	if _, err := os.Lstat(path); err == nil || len(l.plainOutputs(run)) == 0 {
		return nil
	}
	need := l.e.Store.Reserve()
	for _, name := range l.plainOutputs(run) {
		need = need.Plus(state.Used(l.path(run, name)))
	}
	l.Evict(ctx, need, r)
	return atomicfile.Fill(path, state.FileMode, func(w io.Writer) error {
		return l.key().Fill(w, func(w io.Writer) error { return l.packOutputs(ctx, run, w) })
	})
}

func (l *Log) plainOutputs(run string) []string {
	return slices.DeleteFunc(slices.Clone(outputFolders), func(name string) bool {
		_, err := os.Lstat(l.path(run, name))
		return err != nil
	})
}

func (l *Log) packOutputs(ctx context.Context, run string, w io.Writer) error {
	packer := tree.NewPacker(w)
	for _, name := range l.plainOutputs(run) {
		if err := packer.Pack(ctx, tree.Packing{From: l.path(run, name), As: "/" + name}); err != nil {
			return err
		}
	}
	return packer.Close()
}

// HasOutputs reports whether a run has any, or evidence.
func (l *Log) HasOutputs(run string) bool {
	_, err := os.Lstat(l.path(run, state.SealedOutputs))
	return err == nil || len(l.plainOutputs(run)) > 0
}

// Outputs gives read an archive of them, in which each of their folders lies in "/".
func (l *Log) Outputs(ctx context.Context, run string, read func(io.Reader) error) error {
	if len(l.plainOutputs(run)) == 0 {
		if err := l.MayUnseal(); err != nil {
			return err
		}
		return l.key().Read(strings.TrimSuffix(l.path(run, state.SealedOutputs), seal.Suffix), read)
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(l.packOutputs(ctx, run, w)) }()
	return read(r)
}

// MayUnseal refuses a caller that may be a task, on a machine whose tasks could call scrub.
func (l *Log) MayUnseal() error {
	if !l.e.RecordsLeak() {
		return nil
	}
	record, err := l.ledger.Read()
	if err != nil {
		return err
	}
	if t := record.InPlace(); t.MayBeAlive() && t.Phase != ledger.Ended && t.CheckCaller() == nil {
		return fault.New("end that task first, or ask from outside it", "earlier runs' files are sealed from tasks, and this may be run %s asking", t.Run)
	}
	return nil
}
