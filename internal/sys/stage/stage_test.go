package stage

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/fault"
)

type echoOrder struct {
	Text string
	Code int
}

var echo = Define("test-echo", func(o echoOrder) int {
	folder, _ := os.Getwd() // the test compares it
	fmt.Print(folder, " ", o.Text)
	return o.Code
})

func TestMain(m *testing.M) {
	Register(1, "test-second", func() int { return 9 })
	if code, handled := Run(); handled {
		os.Exit(code)
	}
	os.Exit(m.Run())
}

func outcome(cmd *exec.Cmd) (string, int) {
	out, _ := cmd.CombinedOutput() // the code says how it went
	return string(out), cmd.ProcessState.ExitCode()
}

func TestAnOrderArrivesWholeAndIsNoArgument(t *testing.T) {
	for name, c := range map[string]struct {
		text  string
		files []*os.File
	}{
		"any bytes":           {"a\xff\x00\nb", nil},
		"more than a pipeful": {strings.Repeat("long ", 1<<18), nil},
		"after other files":   {"private", []*os.File{os.Stderr, os.Stderr}},
	} {
		cmd := &exec.Cmd{ExtraFiles: c.files}
		order, err := echo.Prepare(cmd, echoOrder{c.text, 7})
		if err != nil {
			t.Fatal(err)
		}
		out, code := outcome(cmd)
		order.Close()
		if out != "/ "+c.text || code != 7 || strings.Contains(strings.Join(cmd.Args, " "), c.text) {
			t.Errorf("%s: exit %d with %.40q, from %.40q", name, code, out, cmd.Args)
		}
	}
}

func TestAStageRunsOnlyByItsNameAtItsPlaceAndWithItsOrder(t *testing.T) {
	const programsOwn = "-test.list=^$"
	for _, c := range []struct {
		args []string
		want int
	}{
		{[]string{"program", "test-second"}, 9},
		{[]string{"test-second", programsOwn}, 0},
		{[]string{"program", programsOwn, "test-echo"}, 0},
		{[]string{"test-echo"}, exitNoOrder},
		{[]string{"test-echo", "0"}, exitNoOrder},
		{[]string{"test-echo", "999"}, exitNoOrder},
	} {
		if out, code := outcome(&exec.Cmd{Path: Program, Args: c.args}); code != c.want {
			t.Errorf("%q: exit %d with %q", c.args, code, out)
		}
	}
}

func TestOnlyAProgramThatAllowsItIsStartedAgain(t *testing.T) {
	defer restartable.Store(false)
	if cure := fault.Cure(Check()); !strings.Contains(cure, "scrub.Stage") {
		t.Errorf("the cure is %q", cure)
	}
	Allow()
	if err := Check(); err != nil {
		t.Error(err)
	}
}
