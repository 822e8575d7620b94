package serve

import (
	"os"

	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/warden"
)

// withholdCredential keeps the runner's lasting credential from the job of a hook, for the rest of the life.
// The files must stay, since the runner's daemon reads them again whenever its token runs out.
func (w *attendant) withholdCredential(k hookCall) {
	paths := w.runner.Credentials()
	daemon, _ := w.runner.Daemon()
	if len(paths) == 0 || len(w.e.Policy.Serve.JITConfig) > 0 || daemon.PID == 0 {
		return
	}
	for i := range paths {
		paths[i] = proc.Path(k.pid, "root") + paths[i] // as the job has them, in a view too
	}
	lift, err := warden.Guard(paths, func(pid int) bool { return pid == daemon.PID || pid == os.Getpid() || isAdmin(pid) })
	if err != nil {
		w.status.warn("jobs can read the runner's credential, since only a machine's real root can deny it to them (" + err.Error() + "); with --jit-config there is none")
		return
	}
	w.lift = lift
}

// isAdmin is false for what a job starts through sudo, or in a container.
func isAdmin(pid int) bool {
	owner, _, err := proc.ReadOwner(pid)
	theirs, _ := os.Readlink(proc.Path(pid, "ns/mnt")) // nothing, if it has gone
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	return err == nil && owner.Real == 0 && theirs == ours && !isDescendant(pid)
}
