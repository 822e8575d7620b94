package task

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/state"
)

// drainTime is how long the reader of a command that was stopped has for its last output.
const drainTime = 3 * time.Second

// capture copies the command's streams into the run's evidence on their way out, until stop.
func (r *command) capture(cmd *exec.Cmd) (stop func(), err error) {
	if !r.Capture {
		return func() {}, nil
	}
	folder, err := r.store.EvidencePath(r.receipt.Run, "captured")
	if err == nil {
		err = os.Mkdir(folder, 0o700)
	}
	if err != nil {
		return nil, err
	}
	r.captured = folder
	out, errOut := r.newTap("stdout", cmd.Stdout.(*os.File))
	diagnostics, errDiagnostics := r.newTap("stderr", cmd.Stderr.(*os.File))
	if err := errors.Join(errOut, errDiagnostics); err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = out.inlet, diagnostics.inlet
	started := time.Now()
	return func() {
		ctx, cancel := r.patienceForReader(started)
		defer cancel()
		r.captureCut = cmp.Or(out.close(ctx), diagnostics.close(ctx))
		r.masked = slices.Concat(out.masker.Names(), diagnostics.masker.Names())
	}, nil
}

// patienceForReader ends with the command's time, so a reader that has stalled cannot keep
// the machine past that. Without a limit it waits, as the command itself would have.
func (r *command) patienceForReader(started time.Time) (context.Context, context.CancelFunc) {
	limit := r.Timeout
	if r.Confine {
		ceiling := time.Duration(sandbox.ConfineDefaults(r.limits).Time)
		limit = min(cmp.Or(limit, ceiling), ceiling)
	}
	switch {
	case r.receipt.CutOff != "":
		return context.WithTimeout(context.Background(), drainTime)
	case limit > 0:
		return context.WithTimeout(context.Background(), max(drainTime, limit-time.Since(started)))
	}
	return context.WithCancel(context.Background())
}

// tap is one stream on its way to the caller's, with a bounded copy that lacks the task's secrets.
type tap struct {
	inlet, outlet, copy *os.File
	done                chan struct{}

	mu     sync.Mutex
	masker *needle.Writer // on the way to the copy
	room   int64
	cut    string
	closed bool
}

func (r *command) newTap(name string, to *os.File) (t *tap, err error) {
	t = &tap{room: r.store.Limit() / 2, done: make(chan struct{})}
	t.masker = r.store.Needles.Masking(copier{t})
	t.copy, err = state.OpenRecord(filepath.Join(r.captured, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	t.outlet, t.inlet, err = os.Pipe()
	if err == nil && !r.store.User.IsCaller() {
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
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return len(p), nil
	}
	return t.masker.Write(p)
}

// copier writes a tap's copy, under the tap's lock. It never fails, since the stream must go on.
type copier struct{ *tap }

func (t copier) Write(p []byte) (int, error) {
	if t.cut == "" {
		n, err := t.copy.Write(p[:min(int64(len(p)), t.room)])
		t.room -= int64(n)
		if err != nil || n < len(p) {
			t.cut = filepath.Base(t.copy.Name()) + " was cut at the limit on outputs, or by a full disk"
		}
	}
	return len(p), nil
}

// close returns why the copy is not whole, or "". It does not wait for a server that the command left.
func (t *tap) close(ctx context.Context) string {
	t.inlet.Close()
	_ = t.outlet.SetReadDeadline(time.Now().Add(time.Second)) // it may have been closed
	stalled := ""
	select {
	case <-t.done:
	case <-ctx.Done():
		stalled = "the reader of " + filepath.Base(t.copy.Name()) + " had stalled"
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if stalled == "" { // or what is held back may be the start of a secret
		_ = t.masker.Flush() // see copier
	}
	t.cut, t.closed = cmp.Or(t.cut, stalled), true
	t.copy.Close()
	return t.cut
}
