package scrub_test

import (
	"os"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// These examples change a machine, so they have no "Output" that would make go
// test run them on this one.
func TestTheExamplesRunInABox(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true, Tools: []string{"make"}}, func(m *boxtest.Machine) {
		m.Sh("install -d -o runner /srv/work")
		m.Task(`printf 'test:\n\t@touch left\n' > /srv/work/Makefile`)
		t.Chdir("/srv/work")
		out, err := os.Create("/root/out")
		if err != nil {
			t.Fatal(err)
		}
		stdout := os.Stdout
		os.Stdout = out
		ExamplePropose()
		Example()
		ExampleMachine_Begin()
		os.Stdout = stdout
		m.Exit(0, "cat /root/out; test ! -e /srv/work/left", "will wipe [~ /srv/work", "000001 0 clean\n", "customers.csv removed\n000001 web clean\n")
	})
}
