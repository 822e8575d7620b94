// Package ask puts bounded questions to the kernel, and to the system's programs and daemons.
package ask

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// The bounds.
const (
	CallTime   = 15 * time.Second // for one program, or one question to a daemon
	MostOutput = 64 << 20         // bytes of one answer
)

// Run runs a system program as u, or as the caller if u is nil, and returns
// its output. Its complaints are dropped, since they may quote a task's text.
func Run(ctx context.Context, u *account.User, input io.Reader, program string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTime)
	defer cancel()
	var output CappedBuffer
	cmd := spawn.Command(ctx, u, program, args...)
	cmd.Stdin, cmd.Stdout = input, &output
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s: %w", program, err)
	}
	return output.Buffer.Bytes(), nil
}

// CappedBuffer collects an answer.
type CappedBuffer struct{ Buffer bytes.Buffer }

// Write fails rather than go beyond MostOutput.
func (c *CappedBuffer) Write(data []byte) (int, error) {
	if c.Buffer.Len()+len(data) > MostOutput {
		return 0, errors.New("too much output")
	}
	return c.Buffer.Write(data)
}
