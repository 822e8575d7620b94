package boxtest

import (
	"errors"
	"os/exec"
	"testing"
)

func TestOutputIsCapped(t *testing.T) {
	Run(t, Needs{}, func(m *Machine) {
		if _, err := capture(exec.Command("head", "-c", "200M", "/dev/zero")); !errors.Is(err, errFlood) {
			t.Errorf("got %v", err)
		}
		m.Sh("mkfifo /tmp/go /tmp/status; { : < /tmp/go; head -c 200M /dev/zero || status=$?; echo ${status-0} > /tmp/status; } &")
		m.Exit(0, ": > /tmp/go; cat /tmp/status", "1\n")
	})
}
