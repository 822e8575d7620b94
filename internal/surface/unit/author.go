package unit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strconv"
	"time"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
)

// surelyTasks reports whether a unit runs as the task user, or was started while the task user
// ran a command through sudo. systemd itself does not record who asked.
func (s Surface) surelyTasks(ctx context.Context, m systemd.Manager, name string) bool {
	if s.User.UID == 0 {
		return false
	}
	if path.Ext(name) == ".service" && isTransient(name) {
		user, _ := systemd.UnitProperty[string](ctx, m, name, "Service", "User") // no answer is no evidence
		if user == s.User.Name || user == surface.Decimal(s.User.UID) {
			return true
		}
	}
	micros, err := systemd.UnitProperty[uint64](ctx, m, name, "Unit", "InactiveExitTimestamp")
	if err != nil || micros == 0 {
		return false
	}
	if s.inSudo(ctx, time.UnixMicro(int64(micros))) {
		return true
	}
	// A timer or socket of the task's, which is stopped first, may have started it.
	return s.stopped[stem(name)]
}

// inSudo reports whether one of the user's calls of sudo spans a moment. sudo logs as it starts a
// command and when that has ended, and journald vouches for the sender and the time of each entry.
func (s Surface) inSudo(ctx context.Context, moment time.Time) bool {
	_, _ = ask.Run(ctx, nil, nil, "journalctl", "--sync") // without it, the latest entry may be missing
	// Over a longer time, two calls could have had one pid.
	earliest := moment.Add(-time.Hour)
	if s.TaskBegan != 0 {
		earliest = time.Now().Add(-time.Duration(proc.Now()-s.TaskBegan) * proc.Tick)
	}
	since := fmt.Sprint("--since=@", earliest.Unix())
	text, _ := ask.Run(ctx, nil, nil, "journalctl", "--quiet", "--boot", since, "--output=json",
		"--output-fields=_PID,_UID,_SOURCE_REALTIME_TIMESTAMP", "SYSLOG_IDENTIFIER=sudo") // no log is no evidence
	begun := map[string]bool{} // by pid
	for in := json.NewDecoder(bytes.NewReader(text)); in.More(); {
		var entry struct {
			PID  string `json:"_PID"`
			UID  string `json:"_UID"`
			Sent string `json:"_SOURCE_REALTIME_TIMESTAMP"`
		}
		if in.Decode(&entry) != nil {
			return false
		}
		micros, err := strconv.ParseInt(entry.Sent, 10, 64)
		switch sent := time.UnixMicro(micros); {
		case err != nil:
		case sent.Before(moment):
			begun[entry.PID] = begun[entry.PID] || entry.UID == surface.Decimal(s.User.UID)
		case begun[entry.PID]:
			return true
		}
	}
	return false
}
