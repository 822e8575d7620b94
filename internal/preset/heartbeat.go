package preset

import (
	"bytes"
	"os"
	"syscall"
	"time"
)

// Steady holds the live step's heartbeat still, and spares it with its children.
// Left running, the loop would start a new `sleep` every few seconds, and no
// list of processes could spare that. The caller must call resume.
func (j *Job) Steady() (resume func()) {
	var stopped []*os.Process
	for _, loop := range j.heartbeat {
		// The handle is a pidfd, so it stays this process's once the start matches.
		handle, err := os.FindProcess(loop.PID)
		if now, ok := readProcess(loop.PID); err != nil || !ok || now.Start != loop.Start || handle.Signal(syscall.SIGSTOP) != nil {
			continue
		}
		stopped = append(stopped, handle)
		for end := time.Now().Add(time.Second); time.Now().Before(end) && !bytes.Contains(loop.read("status"), []byte("\nState:\tT")); {
			time.Sleep(time.Millisecond)
		}
		for _, p := range processes() {
			if p.PID == loop.PID || p.parent == loop.PID {
				j.Processes = append(j.Processes, p.PID)
			}
		}
	}
	return func() {
		for _, handle := range stopped {
			_ = handle.Signal(syscall.SIGCONT) // it fails only if the loop has gone
		}
	}
}
