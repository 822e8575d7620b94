package spawn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"reflect"
	"time"

	"golang.org/x/sys/unix"
)

// readerTime is how long a Read that is under way when its command ends is waited for.
const readerTime = 100 * time.Millisecond

// Streams carries a command's streams between its files and any reader and writers.
type Streams struct {
	ends    []*os.File // to close once the command has ended
	outlets []*os.File
	fed     chan error // nil unless a goroutine feeds the command
	copied  chan error // one for each outlet
}

// Connect gives a command files for its streams, where nil is the null device. Stdout and
// stderr may be one writer. The caller closes the result, even after an error.
func Connect(cmd *exec.Cmd, stdin io.Reader, stdout, stderr io.Writer) (s *Streams, err error) {
	s = &Streams{copied: make(chan error, 2)}
	cmd.Stdin, err = s.from(stdin)
	if err != nil {
		return s, err
	}
	cmd.Stdout, err = s.to(stdout)
	if err != nil {
		return s, err
	}
	if reflect.ValueOf(stdout).Comparable() && stdout == stderr {
		cmd.Stderr = cmd.Stdout
		return s, nil
	}
	cmd.Stderr, err = s.to(stderr)
	return s, err
}

func (s *Streams) null() (*os.File, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err == nil {
		s.ends = append(s.ends, null)
	}
	return null, err
}

func (s *Streams) from(reader io.Reader) (*os.File, error) {
	if reader == nil {
		return s.null()
	}
	if f, ok := reader.(*os.File); ok {
		return f, nil
	}
	outlet, inlet, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.ends, s.fed = append(s.ends, inlet, outlet), make(chan error, 1)
	go func() {
		_, err := io.Copy(struct{ io.Writer }{inlet}, reader)
		if errors.Is(err, os.ErrClosed) { // the command has ended without reading it all
			err = nil
		}
		s.fed <- err
		inlet.Close()
	}()
	return outlet, nil
}

func (s *Streams) to(writer io.Writer) (*os.File, error) {
	if writer == nil {
		return s.null()
	}
	if f, ok := writer.(*os.File); ok {
		return f, nil
	}
	outlet, inlet, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.ends, s.outlets = append(s.ends, inlet), append(s.outlets, outlet)
	go func() {
		err := deliver(writer, outlet)
		outlet.Close() // so that the command learns when its reader has failed
		s.copied <- err
	}()
	return inlet, nil
}

// deliver copies until the pipe's end. Once its deadline has passed, it copies only what is in it.
func deliver(writer io.Writer, pipe *os.File) error {
	buffer := make([]byte, 64<<10)
	for {
		n, err := pipe.Read(buffer)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			_ = pipe.SetReadDeadline(time.Time{}) // if it has been closed, so says the next read
			_, err = io.CopyN(writer, pipe, int64(Unread(pipe)))
			return err
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if _, err := writer.Write(buffer[:n]); err != nil {
			return err
		}
	}
}

// Unread returns how many bytes wait in a pipe.
func Unread(pipe *os.File) (bytes int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) }) // it is an open pipe
	}
	return bytes
}

// Close returns once all that the command has printed is delivered, or ctx has ended. It waits
// for nothing that the command has left running. A Read or a Write that is stuck is the last.
func (s *Streams) Close(ctx context.Context) (failure error) {
	for _, end := range s.ends {
		end.Close()
	}
	for _, outlet := range s.outlets {
		defer outlet.Close()
		_ = outlet.SetReadDeadline(time.Now()) // it may have been closed
	}
	for range s.outlets {
		select {
		case err := <-s.copied:
			failure = errors.Join(failure, err)
		case <-ctx.Done():
			return errors.New("not all of the command's output was delivered: its writer has stalled")
		}
	}
	if failure != nil {
		return fmt.Errorf("not all of the command's output was delivered: %w", failure)
	}
	return s.awaitFeeder()
}

func (s *Streams) awaitFeeder() error {
	if s.fed == nil {
		return nil
	}
	select {
	case err := <-s.fed:
		if err != nil {
			return fmt.Errorf("not all of the command's input was read: %w", err)
		}
	case <-time.After(readerTime):
	}
	return nil
}
