package preset

import (
	"bytes"
	"syscall"
	"time"
)

// Steady holds the live step's heartbeat still, and spares it with its children.
// Left running, the loop would start a new `sleep` every few seconds, and no
// list of processes could spare that. The caller must call resume.
func (j *Job) Steady() (resume func()) {
	var stopped []process
	for _, loop := range j.heartbeat {
		if !loop.Alive() || loop.Signal(syscall.SIGSTOP) != nil {
			continue
		}
		stopped = append(stopped, loop)
		for end := time.Now().Add(time.Second); time.Now().Before(end) && !bytes.Contains(loop.read("status"), []byte("\nState:\tT")); {
			time.Sleep(time.Millisecond)
		}
		for _, p := range processes() {
			if p.PID == loop.PID || p.Parent == loop.PID {
				j.Processes = append(j.Processes, p.PID)
			}
		}
	}
	return func() {
		for _, loop := range stopped {
			_ = loop.Signal(syscall.SIGCONT) // it fails only if the loop has gone
		}
	}
}
