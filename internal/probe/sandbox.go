package probe

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// findWrapper returns the wrapper with its program's absolute path.
func findWrapper(wrapper []string) ([]string, error) {
	if len(wrapper) == 0 {
		return nil, nil
	}
	path, err := exec.LookPath(wrapper[0])
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return nil, fault.New("install it, or give its path", "find the wrapper: %w", err)
	}
	return append([]string{path}, wrapper[1:]...), nil
}

// wrap puts the wrapper before a command. It tells the wrapper where things
// are twice over: as {name} in its arguments and as $SCRUB_PROBE_NAME.
func (a *arena) wrap(command []string) (args, env []string) {
	places := [][2]string{{"dir", a.dir}, {"port", strconv.Itoa(a.port())}}
	for _, folder := range append([]string{bin}, markerFolders...) {
		places = append(places, [2]string{folder, a.path(folder)})
	}
	var swaps []string
	for _, place := range places {
		swaps = append(swaps, "{"+place[0]+"}", place[1])
		env = append(env, "SCRUB_PROBE_"+strings.ToUpper(place[0])+"="+place[1])
	}
	replacer := strings.NewReplacer(swaps...)
	for _, arg := range a.Wrapper {
		args = append(args, replacer.Replace(arg))
	}
	return append(args, command...), env
}

func (t *attempt) prepare(ctx context.Context) *exec.Cmd {
	args, env := t.command(t.args...), []string(nil)
	wrapped := t.sandboxed && len(t.Wrapper) > 0
	if wrapped {
		args, env = t.wrap(args)
	}
	cmd := spawn.Command(ctx, t.User, args[0], args[1:]...)
	if t.asRoot {
		cmd.SysProcAttr.Credential = nil
	}
	if wrapped && t.User.IsCaller() { // the wrapper is the caller's own command, as typed
		cmd.Dir, cmd.Env = "", os.Environ()
	}
	cmd.Env = slices.Concat(cmd.Env, env, t.env)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = t.input, &t.stdout, &t.stderr
	return cmd
}

func (t *attempt) bounds() sandbox.Bounds {
	return sandbox.Bounds{
		User: t.User, Limits: t.limits, OutputDir: t.path(output),
		Writable: []string{t.path(work)}, ReadOnly: []string{t.path(fixtures)}, Hidden: []string{t.path(private)},
	}
}

// launch runs the agent to its end, in the sandbox or as the control.
func (t *attempt) launch() error {
	ctx, cancel := context.WithTimeout(t.ctx, patience+t.extraTime)
	defer cancel()
	cmd := t.prepare(ctx)
	var confinement *sandbox.Confinement
	if t.sandboxed && len(t.Wrapper) == 0 {
		bounds := t.bounds()
		env, err := t.surround(&bounds)
		cmd.Env = append(cmd.Env, env...)
		if err == nil {
			err = t.offerBroker(cmd, &bounds)
		}
		t.refusal = err
		if err != nil {
			return nil // the row says so
		}
		confinement, t.refusal = sandbox.Confine(cmd, bounds)
		if t.refusal != nil {
			return nil
		}
		defer func() { t.ceiling, t.notes = confinement.Finish(cmd.ProcessState), confinement.Notes() }()
	}
	if err := cmd.Start(); err != nil {
		return fault.New("check that the user can run it", "start %s: %w", filepath.Base(cmd.Args[0]), err)
	}
	if confinement != nil {
		t.refusal = confinement.Started(cmd.Process.Pid)
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case t.exit = <-ended:
			t.timedOut = errors.Is(ctx.Err(), context.DeadlineExceeded)
			return nil
		case <-time.After(pollInterval):
			t.during()
		}
	}
}
