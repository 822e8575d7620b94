package serve

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Buildkite's agent tells only its server how a job has ended. So it is given an escort
// to start, which starts the job's bootstrap and tells serve. The escort connects before
// anything of the job's runs, and serve listens to no later one.

// parting is an escort's last word.
type parting struct {
	Result audit.JobResult `json:"result"`
}

// Escort runs a job's bootstrap, by default the calling agent's own, and returns how that
// ended. Without a serve to tell, the job runs all the same: its gate has admitted it.
func Escort(ctx context.Context, command []string, tell func(text string)) (syscall.WaitStatus, error) {
	signals := make(chan os.Signal, 1) // the agent signals the whole group
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	serve := io.Discard
	conn, heard, err := call(announcement{Event: preset.EscortEvent})
	if err == nil {
		defer conn.Close()
		serve = conn
		heard.tell(tell)
	}
	status, err := runBootstrap(ctx, command)
	last := parting{audit.JobFailed}
	switch {
	case len(signals) > 0 || ctx.Err() != nil:
		last.Result = audit.JobCancelled
	case err == nil && status.Exited() && status.ExitStatus() == 0:
		last.Result = audit.JobSucceeded
	}
	_ = json.NewEncoder(serve).Encode(last) // then the result is unknown
	return status, err
}

func runBootstrap(ctx context.Context, command []string) (syscall.WaitStatus, error) {
	if len(command) == 0 {
		agent, err := os.Readlink(proc.Path(os.Getppid(), "exe"))
		if err != nil {
			return 0, fault.New("set bootstrap-script in the agent's configuration", "cannot find the agent's program: %w", err)
		}
		command = []string{agent, "bootstrap"}
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	cmd := &exec.Cmd{Path: command[0], Args: command, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	err := cmd.Run()
	if cmd.ProcessState == nil {
		return 0, fault.New("check bootstrap-script in the agent's configuration", "cannot start the job: %w", err)
	}
	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus) // it is one on Linux
	return status, nil
}

// greet answers the job's escort, and keeps its call open.
func (w *attendant) greet(k hookCall) {
	if w.escort != nil || !w.process.Admitted() {
		k.hangUp()
		return
	}
	w.escort = &k
	k.reply(answer{Admitted: true, Warm: w.warmLine()})
}

// lastWord is for when the runner has ended. It returns "" if the escort was killed.
func (k *hookCall) lastWord() audit.JobResult {
	if k == nil {
		return ""
	}
	defer k.hangUp()
	var last parting
	if k.conn.SetDeadline(time.Now().Add(lastWordsTime)) != nil || json.NewDecoder(io.LimitReader(k.conn, mostCallBytes)).Decode(&last) != nil {
		return ""
	}
	return preset.Worse("", last.Result)
}
