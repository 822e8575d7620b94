package scrub_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/scrub"
)

var runner = scrub.Options{User: "runner"}

// asHarness runs body as a program that has children of its own, and must be left as it was.
func asHarness(t *testing.T, body func(*boxtest.Machine)) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
		stage.Allow()
		m.Sh("scrub init --user runner --workspace /workspace --yes")
		err := os.Chdir("/workspace") // the box has no other test
		if err == nil {
			_, err = scrub.Run(t.Context(), runner, scrub.RunOptions{Command: []string{"true"}}) // Go starts its poller and its loop for signals
		}
		if err != nil {
			t.Fatal(err)
		}
		before := holdings()
		stop := keepOtherChildren(t)
		body(m)
		stop()
		// A scrub leaves its deletions to a child, which is waited for in the background.
		m.AwaitHelpers()
		for deadline := time.Now().Add(time.Minute); !holdings().within(before); time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				_ = pprof.Lookup("goroutine").WriteTo(os.Stdout, 1)
				t.Fatalf("the program had %+v, and has %+v:\n%s", before, holdings(), m.Sh("ls -l /proc/$PPID/fd; ps -ef"))
			}
		}
	})
}

type held struct{ goroutines, descriptors, children int }

func (h held) within(other held) bool {
	return h.goroutines <= other.goroutines && h.descriptors <= other.descriptors && h.children == 0
}

func holdings() held {
	open, _ := proc.Descriptors(os.Getpid())
	h := held{goroutines: runtime.NumGoroutine(), descriptors: len(open)}
	all, _ := proc.All()
	for _, p := range all {
		if p.Parent == os.Getpid() {
			h.children++
		}
	}
	return h
}

// keepOtherChildren keeps one alive until stop. Others come and go, each of which leaves an orphan
// and lies dead for a while.
func keepOtherChildren(t *testing.T) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	lasting := exec.Command("sleep", "3600")
	if err := lasting.Start(); err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			child := exec.Command("sh", "-c", "setsid sleep 0.3 & sleep 0.1; exit 7")
			err := child.Start()
			time.Sleep(200 * time.Millisecond)
			if err := errors.Join(err, child.Wait()); child.ProcessState.ExitCode() != 7 {
				t.Errorf("another child of the program: %v", err)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
		_ = lasting.Process.Signal(syscall.SIGUSR2)
		if err := lasting.Wait(); fmt.Sprint(err) != "signal: user defined signal 2" {
			t.Errorf("the program's lasting child: %v", err)
		}
	}
}

func shell(script string) []string { return []string{"sh", "-c", script} }

// writerFunc cannot be compared, as some writers cannot.
type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func onOutput(act func()) io.Writer {
	act = sync.OnceFunc(act)
	return writerFunc(func(p []byte) (int, error) { act(); return len(p), nil })
}

func TestOneProgramRunsManyTasksAtOnce(t *testing.T) {
	asHarness(t, func(m *boxtest.Machine) {
		const tasks = 6
		// No command gets its input until all of them run.
		var all, started sync.WaitGroup
		started.Add(tasks)
		for i := range tasks {
			all.Go(func() {
				name := fmt.Sprint("task ", i)
				input, feed := io.Pipe()
				go func() { started.Wait(); fmt.Fprintln(feed, name); feed.Close() }()
				var out bytes.Buffer
				o := scrub.RunOptions{Fresh: true, Confine: true, Stdin: input, Stdout: &out, Stderr: onOutput(started.Done)}
				o.Command = shell("sleep 600 & echo >&2; cat >> own; cat own > /dev/stdout; exit 3")
				run := scrub.Run
				if i%2 == 1 {
					run = beginExecEnd
				}
				if result, err := run(t.Context(), runner, o); err != nil || result.Code != 3 || out.String() != name+"\n" {
					t.Errorf("%s: exit %d, %v, with %q", name, result.Code, err, &out)
				}
			})
		}
		all.Wait()
		m.Sh("not pgrep -xf 'sleep 600'; scrub audit")
	})
}

func beginExecEnd(ctx context.Context, site scrub.Options, o scrub.RunOptions) (scrub.RunResult, error) {
	gate, err := scrub.Begin(ctx, site, scrub.BeginOptions{Holder: os.Getpid(), Fresh: o.Fresh, Confine: o.Fresh && o.Confine})
	if err != nil {
		return scrub.RunResult{}, err
	}
	result, err := scrub.Exec(ctx, site, gate.Run, o)
	_, unended := scrub.End(context.WithoutCancel(ctx), site, gate.Run, scrub.EndOptions{})
	return result, errors.Join(err, unended)
}

type runFunc func(context.Context, scrub.Options, scrub.RunOptions) (scrub.RunResult, error)

// eachWay covers each process that can stand over a command: the reaper, its own init, and its task's.
func eachWay(t *testing.T, body func(*testing.T, *boxtest.Machine, runFunc, scrub.RunOptions)) {
	t.Parallel()
	for name, way := range map[string]struct {
		run   runFunc
		fresh bool
	}{"run in place": {scrub.Run, false}, "run fresh": {scrub.Run, true}, "exec in place": {beginExecEnd, false}, "exec fresh": {beginExecEnd, true}} {
		t.Run(name, func(t *testing.T) {
			asHarness(t, func(m *boxtest.Machine) {
				body(t, m, way.run, scrub.RunOptions{Fresh: way.fresh, Confine: way.fresh})
			})
		})
	}
}

func TestACommandHasTheStreamsThatItIsGiven(t *testing.T) {
	eachWay(t, func(t *testing.T, m *boxtest.Machine, run runFunc, plain scrub.RunOptions) {
		// One writer keeps the order. A server that holds the pipes is not waited for, nor is a reader that never ends.
		var both bytes.Buffer
		endless, feed := io.Pipe()
		defer feed.Close()
		o := plain
		o.Command, o.Capture = shell("setsid sleep 600 & echo one; head -c 300000 /dev/zero"), true
		o.Stdin, o.Stdout = endless, &both
		if result, err := run(t.Context(), runner, o); err != nil || result.Code != 0 || both.Len() != 300004 {
			t.Errorf("exit %d, %v, with %d bytes", result.Code, err, both.Len())
		}
		both.Reset()
		o = plain
		o.Command, o.Stdout, o.Stderr = shell("cat; echo 1; echo 2 >&2; echo 3; ls /proc/self/fd"), &both, &both
		if result, err := run(t.Context(), runner, o); err != nil || result.Code != 0 || both.String() != "1\n2\n3\n0\n1\n2\n3\n" {
			t.Errorf("exit %d, %v, with %q", result.Code, err, &both)
		}

		broken := errors.New("broken")
		for _, streams := range []scrub.RunOptions{
			{Stdin: iotest.ErrReader(broken)},
			{Stdin: strings.NewReader("text"), Stdout: writerFunc(func([]byte) (int, error) { return 0, broken })},
		} {
			o = plain
			o.Command, o.Stdin, o.Stdout = []string{"cat"}, streams.Stdin, streams.Stdout
			if result, err := run(t.Context(), runner, o); !errors.Is(err, broken) || result.Failed(err) != "scrub" {
				t.Errorf("with a broken stream: exit %d, %v", result.Code, err)
			}
		}
		m.Sh("not pgrep -xf 'sleep 600'")
	})
}

func TestCancellingEndsACommandAndAllThatItStarted(t *testing.T) {
	eachWay(t, func(t *testing.T, m *boxtest.Machine, run runFunc, o scrub.RunOptions) {
		ctx, cancel := context.WithCancelCause(t.Context())
		enough, stalled := errors.New("enough"), make(chan struct{})
		defer close(stalled)
		o.Command = shell("touch left; trap '' TERM; setsid sleep 600 & echo; sleep 600")
		o.Stdout = onOutput(func() { cancel(enough); <-stalled })
		result, err := run(ctx, runner, o)
		if !errors.Is(err, enough) || !result.Started || result.Receipt.CutOff != "its caller cancelled it" {
			t.Errorf("%v, with %+v", err, result.Receipt)
		}
		m.Sh("not pgrep -xf 'sleep 600'; test ! -e /workspace/left")
	})
}

func TestACommandGetsTheProgramsSignalsOnlyIfAsked(t *testing.T) {
	eachWay(t, func(t *testing.T, _ *boxtest.Machine, run runFunc, o scrub.RunOptions) {
		own := make(chan os.Signal, 1)
		signal.Notify(own, syscall.SIGUSR1)
		defer signal.Stop(own)
		for passed, want := range map[bool]int{false: 0, true: 128 + int(syscall.SIGUSR1)} {
			o.PassSignals, o.Command = passed, shell("echo; exec sleep "+map[bool]string{false: "0.5", true: "60"}[passed])
			o.Stdout = onOutput(func() { _ = syscall.Kill(os.Getpid(), syscall.SIGUSR1); <-own })
			if result, err := run(t.Context(), runner, o); err != nil || result.Code != want {
				t.Errorf("PassSignals %t: exit %d, %v", passed, result.Code, err)
			}
		}
	})
}

func TestAGateSparesATaskThatItsOwnProgramIsRunning(t *testing.T) {
	asHarness(t, func(*boxtest.Machine) {
		input, feed := io.Pipe()
		var refusal error
		intrude := onOutput(func() {
			_, refusal = scrub.Run(t.Context(), runner, scrub.RunOptions{Command: []string{"true"}})
			feed.Close()
		})
		result, err := scrub.Run(t.Context(), runner, scrub.RunOptions{Command: shell("touch own; echo; cat; test -e own"), Fresh: true, Confine: true, Stdin: input, Stdout: intrude})
		if err != nil || result.Code != 0 || !errors.Is(refusal, state.ErrBusy) {
			t.Errorf("exit %d, %v; the task in place had %v", result.Code, err, refusal)
		}
	})
}

func TestAProgramThatCannotBeRunIsTheTasksFailure(t *testing.T) {
	asHarness(t, func(m *boxtest.Machine) {
		m.Sh("echo '#!/no/such/shell' | install /dev/stdin /opt/script")
		result, err := scrub.Run(t.Context(), runner, scrub.RunOptions{Command: []string{"/opt/script"}, Stdout: io.Discard})
		if result.Code != 126 || result.Started || result.Failed(err) != "task" {
			t.Errorf("exit %d, %v", result.Code, err)
		}
	})
}
