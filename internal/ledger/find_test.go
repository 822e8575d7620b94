package ledger

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/proc"
)

// strangers returns a process that is alive and no ancestor of the test, and one that has ended.
func strangers(t *testing.T) (alive, dead proc.Process) {
	t.Helper()
	waiting, ending := exec.Command("cat"), exec.Command("true")
	input, err := waiting.StdinPipe()
	must(t, err)
	must(t, waiting.Start())
	t.Cleanup(func() {
		input.Close()
		must(t, waiting.Wait())
	})
	must(t, ending.Start())
	dead = Identify(ending.Process.Pid)
	must(t, ending.Wait())
	return Identify(waiting.Process.Pid), dead
}

func TestFindGivesTheTaskThatTheCallerMeans(t *testing.T) {
	self, parent := Identify(os.Getpid()), Identify(os.Getppid())
	stranger, dead := strangers(t)
	held := func(run string, holder proc.Process) *Task {
		return &Task{Run: run, Phase: Active, Boot: proc.Boot(), Holder: holder}
	}
	ended, rebooted := held(one, self), held(one, self)
	ended.Phase, rebooted.Boot = Ended, "an earlier one"
	for name, c := range map[string]struct {
		tasks            []*Task
		asked, run, cure string
	}{
		"none":                     {cure: "scrub begin"},
		"its own":                  {tasks: []*Task{held(one, self)}, run: one},
		"its parent's":             {tasks: []*Task{held(one, parent)}, run: one},
		"nobody's":                 {tasks: []*Task{held(one, proc.Process{})}, run: one},
		"a dead holder's":          {tasks: []*Task{held(one, dead)}, run: one},
		"another's":                {tasks: []*Task{held(one, stranger)}, cure: "scrub begin"},
		"another's, by name":       {tasks: []*Task{held(one, stranger)}, asked: one, cure: "wait for it"},
		"its own beside another's": {tasks: []*Task{held(one, stranger), held(two, self)}, run: two},
		"its own beside a dead":    {tasks: []*Task{held(one, dead), held(two, self)}, run: two},
		"two of its own":           {tasks: []*Task{held(one, self), held(two, self)}, cure: "--run"},
		"one of two, by number":    {tasks: []*Task{held(one, self), held(two, self)}, asked: "2", run: two},
		"a run that is not open":   {tasks: []*Task{held(one, self)}, asked: two, cure: "scrub status"},
		"no number":                {tasks: []*Task{held(one, self)}, asked: "last", cure: "scrub status"},
		"one that has ended":       {tasks: []*Task{ended}, cure: "scrub begin"},
		"one of an earlier boot":   {tasks: []*Task{rebooted}, asked: one, cure: "scrub status"},
	} {
		found, err := (&Record{Tasks: c.tasks}).Find(c.asked)
		if c.cure == "" && (err != nil || found.Run != c.run) || !strings.Contains(fault.Cure(err), c.cure) {
			t.Errorf("%s: run %q, %v; the cure is %q", name, found.Name(), err, fault.Cure(err))
		}
	}
}
