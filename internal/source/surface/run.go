package surface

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

const (
	callTime   = 15 * time.Second // for one program, or one question to a daemon
	mostOutput = 64 << 20
)

// run runs a system program as u, or as the caller if u is nil, and returns
// its output. Its complaints are dropped, since they may quote a task's text.
func run(ctx context.Context, u *account.User, input io.Reader, program string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	var output cappedBuffer
	cmd := spawn.Command(ctx, u, program, args...)
	cmd.Stdin, cmd.Stdout = input, &output
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s: %w", program, err)
	}
	return output.buffer.Bytes(), nil
}

type cappedBuffer struct{ buffer bytes.Buffer }

func (c *cappedBuffer) Write(data []byte) (int, error) {
	if c.buffer.Len()+len(data) > mostOutput {
		return 0, errors.New("too much output")
	}
	return c.buffer.Write(data)
}
