package preset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	osuser "os/user"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/unitfile"
)

// What a boot's record has to come after.
const bootedUp = `Wants=network-online.target
After=local-fs.target remote-fs.target network-online.target docker.service podman.socket
`

func bootUnitName(user string) string { return "scrub-boot-" + identifier(user) + ".service" }

// ServeUnit returns the name of the service that runs `scrub serve`.
func (r *Runner) ServeUnit() string { return "scrub-serve-" + identifier(r.User) + ".service" }

// unitFiles returns a unit, and the link that enables it.
func unitFiles(name, text string) []file {
	unit := filepath.Join(unitFolder, name)
	return []file{{path: unit, text: text, mode: 0o644}, {path: filepath.Join(unitFolder, "multi-user.target.wants", name), target: unit}}
}

// bootUnit comes before a runner's service or, without one, before whatever lets tasks in.
func bootUnit(e Enrolment, user, runner string) string {
	return fmt.Sprintf(`%s[Unit]
Description=Record this boot's services and mounts for scrub (%s)
Documentation=man:scrub-baseline-boot(1)
%sBefore=%s

[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec=10min
ExecStart=%s

[Install]
WantedBy=multi-user.target
`, stamp, user, bootedUp, cmp.Or(runner, "multi-user.target"), e.command(user, "baseline boot"))
}

// stoppedDropIn has the runner's own service call Stopped, as root. If that fails, the next gate says why.
func (r *Runner) stoppedDropIn(e Enrolment) file {
	text := fmt.Sprintf(`%s[Service]
ExecStartPre=-+%s
ExecStopPost=-+%[2]s
TimeoutStartSec=10min
`, stamp, e.command(r.User, "hook "+r.System+" "+StoppedEvent))
	return file{path: filepath.Join(unitFolder, r.Service+".d", "scrub.conf"), text: text, mode: 0o644}
}

// serveUnit leaves the bound on stopping to serve, and kills all else in the group if serve dies.
func (r *Runner) serveUnit(e Enrolment) string {
	order := ""
	switch {
	case r.Supervised: // at a shutdown, serve lets the job finish before the runner's service is stopped
		order = fmt.Sprintf("After=%s %s\n", bootUnitName(r.User), r.Service)
	case r.Service != "":
		order = fmt.Sprintf("Conflicts=%s\nAfter=%[1]s\n", r.Service)
	}
	return fmt.Sprintf(`%s[Unit]
Description=The %s runner of %s, scrubbed between jobs
Documentation=man:scrub-serve(1)
%s%sStartLimitIntervalSec=0

[Service]
ExecStart=%s
Restart=on-failure
RestartSec=5
RestartPreventExitStatus=3
KillMode=mixed
TimeoutStopSec=infinity
OOMPolicy=continue
%s
[Install]
WantedBy=multi-user.target
`, stamp, r.System, r.User, bootedUp, order, e.command(r.User, "serve --preset "+r.System), r.inheritedLimits())
}

// inheritedLimits returns the lines of a served runner's own unit that hold for it once they hold for serve.
func (r *Runner) inheritedLimits() (lines string) {
	unit := unitfile.Read(r.Service)
	for _, key := range slices.Sorted(maps.Keys(unit)) {
		if r.Served && (strings.HasPrefix(key, "Limit") || key == "UMask" || key == "Nice") {
			lines += key + "=" + unit.Last(key) + "\n"
		}
	}
	return lines
}

// checkGroups refuses a runner whose own unit gives it a group that its account lacks.
func (r *Runner) checkGroups() error {
	u, err := account.Lookup(r.User)
	if err != nil {
		return err
	}
	for name := range strings.FieldsSeq(strings.Join(unitfile.Read(r.Service)["SupplementaryGroups"], " ")) {
		id := name
		if group, err := osuser.LookupGroup(name); err == nil {
			id = group.Gid
		}
		if !slices.Contains(u.Groups, uint32(proc.Number(id))) {
			return fault.New("run `usermod -aG "+name+" "+r.User+"`", "only %s gives the runner the group %s, so its jobs would lose that", r.Service, name)
		}
	}
	return nil
}

// Systemctl has systemd do something, and returns its complaint.
func Systemctl(ctx context.Context, args ...string) error {
	if !proc.UnderSystemd() {
		return errors.New("systemd does not run this machine")
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	if out, err := spawn.Command(ctx, nil, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %s", args[0], err, bytes.TrimSpace(out))
	}
	return nil
}

// IsEnabled reports whether a service starts at boot.
func IsEnabled(service string) bool {
	return service != "" && len(matching(unitFolder, "*.wants/"+service)) > 0
}

// OffersBootUnit reports whether an enrolment without a preset could have a unit record each boot.
func OffersBootUnit(user string) bool {
	return os.Geteuid() == 0 && proc.UnderSystemd() && !exists(filepath.Join(unitFolder, bootUnitName(user))) && !IsEnabled("scrub-boot@"+user+".service")
}

// removeBootUnit removes a user's, unless the operator has replaced it.
func removeBootUnit(user string) (err error) {
	for _, f := range slices.Backward(unitFiles(bootUnitName(user), "")) {
		if os.Geteuid() == 0 && ours(f.path) {
			err = errors.Join(err, os.Remove(f.path))
		}
	}
	return err
}
