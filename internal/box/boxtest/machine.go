package boxtest

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box"
)

// Machine runs shell scripts in a box. Only Run and Bench hand one out, so
// holding one shows that the test is inside.
type Machine struct {
	T    testing.TB
	user string
}

// As returns the same machine with Sh, Exit, Try and Command acting as
// "runner" or "other", from a fresh login environment.
func (m *Machine) As(user string) *Machine { return &Machine{T: m.T, user: user} }

var seedFlag = flag.Uint64("seed", 0, "repeat a test that explores, with the seed that it printed")

// ShortSeed makes the sample that -short takes the same in every run.
const ShortSeed = 1

// Seed returns that of -seed, ShortSeed under -short, or else a fresh one. A test that fails prints it.
func (m *Machine) Seed() uint64 {
	seed := rand.Uint64()
	if testing.Short() {
		seed = ShortSeed
	}
	seed = cmp.Or(*seedFlag, seed)
	m.T.Logf("to repeat this run, add -seed=%d", seed)
	return seed
}

// Sh runs a bash script that must succeed, and returns its output.
func (m *Machine) Sh(script string) string {
	m.T.Helper()
	return m.Exit(0, script)
}

// Task runs a script that must succeed, as "runner", in the workspace.
func (m *Machine) Task(script string) string {
	m.T.Helper()
	return m.As(box.User).Sh("cd " + box.Workspace + "\n" + script)
}

// Exit runs a script that must end with the code, and whose output must
// contain each of the wanted texts. It returns the output.
func (m *Machine) Exit(code int, script string, wanted ...string) string {
	m.T.Helper()
	output, got := m.Try(script)
	if got != code {
		m.T.Fatalf("exit %d, not %d, from\n%s\n%s", got, code, script, output)
	}
	for _, text := range wanted {
		if !strings.Contains(output, text) {
			m.T.Fatalf("no %q in the output of\n%s\n%s", text, script, output)
		}
	}
	return output
}

// Try runs a script and returns its output, both streams together, and its
// exit code. It does not wait for what the script left in the background.
func (m *Machine) Try(script string) (string, int) {
	m.T.Helper()
	ctx, cancel := context.WithTimeout(m.T.Context(), 10*time.Minute)
	defer cancel()
	cmd := m.Command(ctx, script)
	text, err := capture(cmd)
	if err = errors.Join(err, ctx.Err()); err != nil {
		m.T.Fatalf("%v from\n%s", err, script)
	}
	return text, cmd.ProcessState.ExitCode()
}

// Strict returns the arguments with which bash runs a script. Any command that
// fails ends it, in a pipeline or a substitution too, and the test fails if the
// script has an assertion that bash would ignore. Write `not COMMAND` for `!`.
func Strict(t testing.TB, script string) []string {
	t.Helper()
	if err := Lint(script); err != nil {
		t.Errorf("%v\nin\n%s", err, script)
	}
	return []string{"-o", "pipefail", "-O", "inherit_errexit", "-ec", script}
}

// Command prepares a Strict script, for a test that needs to start or signal it.
func (m *Machine) Command(ctx context.Context, script string) *exec.Cmd {
	m.T.Helper()
	cmd := exec.CommandContext(ctx, "bash", Strict(m.T, script)...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{}
	if m.user == "" {
		return cmd
	}
	id, home := uint32(box.UserID), box.Home
	if m.user != box.User {
		id, home = id+1, "/nonexistent"
	}
	cmd.Env = []string{"HOME=" + home, "USER=" + m.user, "LOGNAME=" + m.user, "SHELL=/bin/bash", "PATH=" + box.Path}
	cmd.Env = append(cmd.Env, raceOptions()...)
	if int(id) != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: id, Gid: id, Groups: []uint32{id}}
	}
	return cmd
}
