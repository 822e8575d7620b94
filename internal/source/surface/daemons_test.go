//go:build extra

package surface

import (
	"fmt"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/rules"
)

// privileged installs a copy of a program whose set-id bit names an id that the box has.
func privileged(program, owner, mode string) string {
	return fmt.Sprintf("install -o %s -g %[1]s -m %s /usr/bin/%s /opt/%[3]s; mount --bind /opt/%[3]s /usr/bin/%[3]s\n", owner, mode, program)
}

// eitherCaller is bothWays for a test that needs root to set the machine up.
func eitherCaller(t *testing.T, tools []string, body func(rig)) {
	t.Helper()
	for _, caller := range []string{"runner", ""} {
		t.Run("as-"+caller, func(t *testing.T) {
			inBox(t, boxtest.Needs{Root: true, Tools: tools}, func(r rig) { body(rig{r.Machine, r.As(caller)}) })
		})
	}
}

func TestCrontabIsRemovedOrRestored(t *testing.T) {
	eitherCaller(t, []string{"crontab"}, func(r rig) {
		r.Sh("echo crontab:x:101: >>/etc/group; install -d -g crontab -m 1730 /var/spool/cron/crontabs\n" +
			"install -g crontab -m 2755 /usr/bin/crontab /opt/crontab; mount --bind /opt/crontab /usr/bin/crontab")
		r.record()
		r.Task("echo '* * * * * echo hunter2' | crontab -")
		r.lacks(r.undo("service crontab of runner"), "hunter")
		r.Sh("test ! -e /var/spool/cron/crontabs/runner")

		const own = "@daily echo hunter1\n"
		r.Task("printf '" + own + "' | crontab -")
		r.record()
		r.lacks(r.Sh("cat /var/tmp/baseline"), "hunter")
		for _, task := range []string{"echo '@reboot true' | crontab -", "crontab -r"} {
			r.Task(task)
			r.undo("service crontab")
			if table := r.Task("crontab -l"); table != own {
				r.T.Errorf("after %s: %q", task, table)
			}
		}
	})
}

func TestAtJobsGo(t *testing.T) {
	eitherCaller(t, []string{"at"}, func(r rig) {
		r.Sh(`echo daemon:x:1:1::/:/bin/false >>/etc/passwd; echo daemon:x:1: >>/etc/group; touch /etc/at.deny
			install -d -o daemon -g daemon -m 1770 /var/spool/cron/at{jobs,spool}
			install -o daemon -g daemon -m 600 <(echo 0) /var/spool/cron/atjobs/.SEQ
			` + privileged("at", "daemon", "6755"))
		r.Task("echo true | at tomorrow")
		r.record()
		r.Task("echo true | at tomorrow")
		r.As("other").Sh("echo true | at tomorrow")
		r.undo("service at job 2")
		r.Sh(`test "$(atq | cut -f1 | sort | xargs)" = "1 3"`)
	})
}

func TestSudoAsksAgain(t *testing.T) {
	eitherCaller(t, []string{"sudo"}, func(r rig) {
		// Any password will do, but sudo still has to ask for one.
		r.Sh(`printf 'Defaults timestamp_type=global, !lecture, !use_pty\nrunner ALL=(ALL) ALL\n' >/etc/sudoers; chmod 440 /etc/sudoers
			mkdir -p /etc/pam.d /opt/plugins; printf '%s required pam_permit.so\n' auth account session | tee /etc/pam.d/sudo
			cp -r /usr/libexec/sudo/. /opt/plugins; mount --bind /opt/plugins /usr/libexec/sudo
			` + privileged("sudo", "root", "4755"))
		r.record()
		r.Task("sudo -S true </dev/null")
		const tickets = "cat /run/sudo/ts/* 2>/dev/null || :"
		if len(ticketSessions([]byte(r.Sh(tickets)))) != 1 {
			r.T.Fatal("sudo left no ticket")
		}
		r.Exit(1, "surfaces audit", "service sudo timestamp of runner")
		r.As("runner").Exit(0, "sudo surfaces audit", "from the sudo that started scrub")
		r.undo()
		if left := ticketSessions([]byte(r.Sh(tickets))); len(left) > 0 {
			r.T.Errorf("tickets for sessions %v", left)
		}
	})
}

func TestASparedGPGAgentForgets(t *testing.T) {
	eitherCaller(t, []string{"gpg-agent", "gpg-connect-agent"}, func(r rig) {
		const recall = "gpg-connect-agent 'GET_PASSPHRASE --data --no-ask 00 X X X' /bye"
		r.Task("mkdir -m700 ~/.gnupg; gpg-agent --daemon --allow-preset-passphrase")
		r.record()
		r.Task("gpg-connect-agent 'PRESET_PASSPHRASE 00 -1 68756E746572' /bye;" + recall + " | grep hunter")
		r.undo("survivor gpg-agent")
		r.lacks(r.Task(recall), "hunter")
	})
}

// startManager runs the real systemd as the user. A box may not write to the
// host's control groups, so a library shows it plain files as if they were some.
const startManager = `
cat >/opt/groups.c <<END
#define _GNU_SOURCE
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>
int statfs64(const char *path, struct statfs64 *fs) {
	int failed = syscall(SYS_statfs, path, fs);
	if (!failed && !strncmp(path, "/sys/fs/cgroup", 14)) fs->f_type = 0x63677270;
	return failed;
}
int statfs(const char *path, struct statfs *fs) { return statfs64(path, (struct statfs64 *)fs); }
END
gcc -shared -fPIC -o /opt/groups.so /opt/groups.c
group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup); group=${group%/init.scope}
for unit in . init.scope app.slice app.slice/{daemon,broken}.service; do
	mkdir -p $group/$unit; touch $group/$unit/cgroup.{procs,controllers,subtree_control}
done
mkdir -p /run/systemd/system; chown -R runner /sys/fs/cgroup; tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
`

func TestUserManagerIsPutBack(t *testing.T) {
	eitherCaller(t, []string{"systemctl", "systemd-run", "gcc"}, func(r rig) {
		const user = "export XDG_RUNTIME_DIR=/run/user/$UID; "
		const state = user + "systemctl --user show-environment | sort; systemctl --user list-units --plain --no-legend -t service,timer,socket"
		r.Sh(startManager)
		r.Task(user + `mkdir -p ~/.config/systemd/user; cd ~/.config/systemd/user
			printf '[Timer]\nOnActiveSec=1h\n' >nightly.timer; printf '[Service]\nExecStart=/bin/true\n' >nightly.service
			LD_PRELOAD=/opt/groups.so /usr/lib/systemd/systemd --user --log-target=console >/tmp/log 2>&1 &
			for i in {1..500}; do systemctl --user start nightly.timer default.target && break; sleep .02; done; cat /tmp/log
			systemctl --user set-environment EDITED=hunter1 DROPPED=1`)
		r.record()
		r.clean()
		before := r.Task(state)
		r.Task(user + `systemctl --user set-environment ADDED=hunter2 EDITED=hunter3; systemctl --user unset-environment DROPPED
			systemctl --user stop nightly.timer; systemd-run --user --unit later --on-active 1h true
			run='systemd-run --user -p KillMode=process' # plain files never say that a group is empty
			$run --unit daemon -p ExecStop='/bin/sleep 300' -p Restart=always -p RestartSec=1h sleep 300; $run --unit broken false
			mkdir ~/.config/systemd/user/nightly.service.d
			printf '[Service]\nExecStart=\nExecStart=/bin/false\n' >~/.config/systemd/user/nightly.service.d/x.conf
			systemctl --user daemon-reload; rm -r ~/.config/systemd/user/nightly.service.d`)
		r.lacks(r.dirty("unit later.timer", "unit daemon.service", "unit broken.service", "unit nightly.timer", "variable ADDED", "variable EDITED", "variable DROPPED"), "hunter")
		r.undo()
		if after := r.Task(state); after != before {
			r.T.Errorf("was\n%s\nis\n%s", before, after)
		}
		r.lacks(r.Task(user+"systemctl --user show -p ExecStart nightly.service"), "/bin/false")

		r.set(setting{Policy: rules.Policy{Keep: []rules.Keep{{Unit: "wanted.*"}}}})
		r.Task(user + "systemd-run --user --unit wanted --on-active 1h true")
		r.clean("survivor user unit wanted.timer")
		r.Task("rm /run/user/$UID/systemd/private")
		r.dirty("gap systemd user manager")
	})
}

func TestAResolverForgetsWhatTheTaskLookedUp(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true, Tools: []string{"nscd", "getent"}}, func(r rig) {
		r.Sh(`mkdir /run/nscd; test -e /var/run || ln -s /run /var/run
			printf '%s hosts %s\n' enable-cache yes check-files no persistent no positive-time-to-live 3600 > /etc/nscd.conf
			cp /etc/hosts /opt/hosts; echo 127.0.0.7 planted.invalid >> /etc/hosts; nscd < /dev/null > /dev/null 2>&1`)
		r.until("test -S /run/nscd/socket")
		r.record()
		r.Task("getent hosts planted.invalid")
		r.Sh("cat /opt/hosts > /etc/hosts")
		r.Task("getent hosts planted.invalid") // only the cache knows it now
		r.lacks(r.undo(), "not flushed")
		r.Task("! getent hosts planted.invalid")
	})
}
