package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/errand"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/state"
)

// errand has work done in the task's files, and notes what came of it.
func (r *run) errand(ctx context.Context, o errand.Order) (errand.Result, error) {
	o.View, o.Tokens, o.Workspace, o.Output = r.ledger.ViewFolder(), r.tokens, r.scope.Real(r.workspace()), r.output
	o.Receipt = audit.Receipt{Run: r.receipt.Run, Labels: r.receipt.Labels, CutOff: r.receipt.CutOff, Carried: r.receipt.Carried}
	if r.joined {
		o.Since = fmt.Sprint("snapshot.", os.Getpid())
	}
	done, err := errand.Do(ctx, r.e, o)
	r.receipt.Carried = done.Carried
	r.note(done.Warnings...)
	return done, err
}

// takeEvidence saves what the task hands on beside its outputs, and returns the patch, if
// one was asked for. It adds to an earlier failure.
func (r *run) takeEvidence(ctx context.Context, failure error) ([]byte, error) {
	if r.plan != nil && r.receipt.CutOff == notStarted {
		return nil, failure
	}
	done, err := r.errand(ctx, errand.Order{Save: r.carries, Diff: r.Diff, Collect: r.Collect})
	r.receipt.Add(audit.Evidence{Diff: done.Diff, Collected: done.Collected})
	r.checkInputs(ctx)
	if r.captured != "" {
		described, warnings, failed := r.store.Describe(ctx, r.captured, cmp.Or(r.captureCut, r.receipt.CutOff))
		r.receipt.Captured, err = described, errors.Join(err, failed)
		r.note(warnings...)
	}
	if done.Diff == nil {
		return nil, errors.Join(failure, err)
	}
	patch, unread := os.ReadFile(done.Diff.Path)
	return patch, errors.Join(failure, err, unread)
}

// checkInputs hashes them again, unless they were read-only.
func (r *run) checkInputs(ctx context.Context) {
	for i, before := range r.receipt.Inputs {
		if r.Confine || r.Fresh {
			return
		}
		if after, err := handover.HashInput(ctx, before.Path); err != nil || after.Digest != before.Digest {
			r.receipt.Inputs[i].Changed = true
			r.note("the input " + before.Path + " changed while the task ran; --confine or --fresh makes it read-only")
		}
	}
}

// capture copies the command's streams into the run's evidence on their way out, until stop.
func (r *run) capture(cmd *exec.Cmd) (stop func(), err error) {
	if !r.Capture {
		return func() {}, nil
	}
	if r.captured, err = r.store.EvidencePath(r.receipt.Run, "captured"); err == nil {
		err = os.Mkdir(r.captured, 0o700)
	}
	if err != nil {
		return nil, err
	}
	out, errOut := r.newTap("stdout", os.Stdout)
	diagnostics, errDiagnostics := r.newTap("stderr", os.Stderr)
	if err := errors.Join(errOut, errDiagnostics); err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = out.inlet, diagnostics.inlet
	return func() { r.captureCut = cmp.Or(out.close(), diagnostics.close()) }, nil
}

// tap is one stream on its way to the caller's, with a bounded copy.
type tap struct {
	inlet, outlet, copy *os.File
	room                int64
	cut                 string
	done                chan struct{}
}

func (r *run) newTap(name string, to *os.File) (t *tap, err error) {
	t = &tap{room: r.store.Limit() / 2, done: make(chan struct{})}
	if t.copy, err = state.OpenRecord(filepath.Join(r.captured, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL); err != nil {
		return nil, err
	}
	if t.outlet, t.inlet, err = os.Pipe(); err == nil && !r.store.User.IsCaller() {
		err = t.inlet.Chown(int(r.store.User.UID), -1) // or /dev/stdout could not be opened
	}
	if err != nil {
		return nil, err
	}
	// Go ends a program whose own first descriptors lose their reader, but not for a copy of one.
	fd, err := unix.FcntlInt(to.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(t.done)
		onward := os.NewFile(uintptr(fd), name)
		defer onward.Close()
		defer t.outlet.Close() // so that the task learns when its reader has gone
		both := io.MultiWriter(t, onward)
		if _, err := io.Copy(both, t.outlet); errors.Is(err, os.ErrDeadlineExceeded) { // a slow reader may have used the time up
			_ = t.outlet.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
			last := make([]byte, 1<<20)
			n, _ := t.outlet.Read(last)
			_, _ = both.Write(last[:n])
		}
	}()
	return t, nil
}

func (t *tap) Write(p []byte) (int, error) {
	if t.cut == "" {
		n, err := t.copy.Write(p[:min(int64(len(p)), t.room)])
		if t.room -= int64(n); err != nil || n < len(p) {
			t.cut = filepath.Base(t.copy.Name()) + " was cut at the limit on outputs, or by a full disk"
		}
	}
	return len(p), nil
}

// close returns why the copy is not whole, or "". It does not wait for a server that the command left.
func (t *tap) close() string {
	t.inlet.Close()
	_ = t.outlet.SetReadDeadline(time.Now().Add(time.Second)) // it may have been closed
	<-t.done
	t.copy.Close()
	return t.cut
}
