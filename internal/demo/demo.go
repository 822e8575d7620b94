// Package demo plays the worked example where it can harm nothing: in a box, or
// failing that in one new temp folder.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/scrub"
)

const (
	stageName = "scrub-demo"
	deadline  = 3 * time.Minute
)

// Run plays the demo. The code is 0 if it went as told; any other has been
// explained on errs already.
func Run(ctx context.Context, out, errs io.Writer) (code int, err error) {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	told := &witness{Writer: out}
	b := box.Box{Command: []string{stageName}, Programs: map[string]string{"scrub": self, stageName: self}, Stdout: told, Stderr: errs}
	code, err = b.Run(ctx)
	if err == nil || told.anything || ctx.Err() != nil {
		return code, err
	}
	why, _, _ := strings.Cut(err.Error(), "\n")
	fmt.Fprintf(out, "No throwaway machine could be made (%s).\nSo this runs in one new temp folder, and shows files only. Left out: processes (the daemon),\n"+
		"ports, IPC, keyrings, mounts, variables of the caller and the shared temp folders.\n", escape.Text(why))
	return 0, inFolder(ctx, out)
}

// witness tells a box that never began from one that failed later.
type witness struct {
	io.Writer
	anything bool
}

func (w *witness) Write(text []byte) (int, error) {
	w.anything = true
	return w.Writer.Write(text)
}

// Register adds the stage that tells the story inside a box.
func Register(out io.Writer, complain func(error)) {
	stage.Register(0, stageName, func() int {
		err := errors.New("the demo runs only in its own box")
		if box.Inside() {
			err = inBox(context.Background(), out)
		}
		if err != nil {
			complain(err)
			return 1
		}
		return 0
	})
}

// inBox types the same commands as an operator would.
func inBox(ctx context.Context, out io.Writer) error {
	user, err := account.Lookup(box.User)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "This runs on a throwaway machine with its own files, processes and network. Yours is not touched.")
	const enrol = "scrub init --user " + box.User + " --workspace " + box.Workspace + " --yes"
	return story{
		out: out, user: user, workspace: box.Workspace, whole: true, enrolment: enrol,
		enrol: func() error {
			if text, err := exec.CommandContext(ctx, "sh", "-c", "exec "+enrol).CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", enrol, err, text)
			}
			return nil
		},
		verify: func(out io.Writer) error {
			cmd := exec.CommandContext(ctx, "scrub", "--verify")
			cmd.Stdout, cmd.Stderr = out, out
			return cmd.Run()
		},
	}.tell(ctx)
}

// inFolder enrols a made-up home and workspace, and no other surface.
func inFolder(ctx context.Context, out io.Writer) (err error) {
	user, err := account.Current()
	if err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", stageName+"-")
	if err != nil {
		return fault.New("point TMPDIR at a folder that you can write", "no room for the demo: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	user.Home = folder + "/home"
	workspace := folder + "/workspace"
	if err := errors.Join(os.Mkdir(user.Home, 0o700), os.Mkdir(workspace, 0o700)); err != nil {
		return err
	}
	var m *scrub.Machine
	defer func() {
		if m != nil {
			m.Close()
		}
	}()
	return story{
		out: out, user: user, workspace: workspace, enrolment: "scrub init",
		enrol: func() (err error) {
			m, err = scrub.Rehearse(ctx, user.Home, workspace, folder+"/state")
			return err
		},
		verify: func(out io.Writer) error {
			r, err := m.Verify(ctx, scrub.VerifyOptions{})
			if err != nil {
				return err
			}
			if err := report.Write(out, r, report.Text, report.Options{}); err != nil || r.Verdict() == audit.Clean {
				return err
			}
			return fmt.Errorf("the verdict is %s", r.Verdict())
		},
	}.tell(ctx)
}
