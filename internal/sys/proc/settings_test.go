package proc

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// idleVariable makes the test binary a Go program that only waits.
const idleVariable = "SCRUB_TEST_IDLE"

func TestMain(m *testing.M) {
	if os.Getenv(idleVariable) != "" {
		time.Sleep(time.Minute)
		return
	}
	m.Run()
}

func TestOnlyTheMainThreadIsHeldToOneValue(t *testing.T) {
	was := Settings{"nice value": {"0", "5"}}
	for name, c := range map[string]struct {
		now  Settings
		want []Drift
	}{
		"a thread has gone":           {Settings{"nice value": {"0"}}, nil},
		"a thread has a new value":    {Settings{"nice value": {"0", "9"}}, []Drift{{"nice value", "0", "9"}}},
		"the main thread has changed": {Settings{"nice value": {"5", "0"}}, []Drift{{"nice value", "0", "5"}}},
		"a setting was not recorded":  {Settings{"OOM score": {"9"}}, nil},
	} {
		if diff := cmp.Diff(c.want, c.now.Since(was)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func started(t *testing.T, cmd *exec.Cmd) Process {
	t.Helper()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return Process{PID: cmd.Process.Pid}
}

func TestOnlyWhatGoRaisesIsAllowedFor(t *testing.T) {
	idler := exec.Command(os.Args[0])
	idler.Env = append(os.Environ(), idleVariable+"=1")
	inGo, other := started(t, idler), started(t, exec.Command("sleep", "60"))
	for name, c := range map[string]struct {
		p        Process
		was, now string
		allowed  bool
	}{
		"raised by Go":             {inGo, "1024:4096", "4095:4096", true},
		"raised by an older Go":    {inGo, "1024:4096", "4096:4096", true},
		"raised in this process":   {Process{PID: os.Getpid()}, "1024:4096", "4095:4096", true},
		"raised in another":        {other, "1024:4096", "4095:4096", false},
		"raised part of the way":   {inGo, "1024:4096", "2048:4096", false},
		"raised again":             {inGo, "4095:4096", "4096:4096", false},
		"lowered":                  {inGo, "1024:4096", "77:4096", false},
		"under a lower hard limit": {inGo, "1024:4096", "2047:2048", false},
	} {
		was, now := Settings{openFiles: {c.was}}, Settings{openFiles: {c.now}}
		if drifts := now.Since(c.p.AllowingForGo(was, now)); (len(drifts) == 0) != c.allowed || was[openFiles][0] != c.was {
			t.Errorf("%s: the drifts are %v, and the record is %v", name, drifts, was)
		}
	}
}

func TestANameCannotForgeTheFieldsOfAStat(t *testing.T) {
	file := filepath.Join(t.TempDir(), "stat")
	const line = "42 (a) Z 1 (b) S 7 8 9 0 -1 0 0 0 0 0 1 2 3 4 20 0 1 0 555 0"
	if err := os.WriteFile(file, []byte(line), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := readStat(file)
	want := Stat{Process: Process{PID: 42, Start: 555}, Name: "a) Z 1 (b", State: 'S', Parent: 7, Session: 9, OwnTicks: 3, ReapedTicks: 7}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}
