package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// residueCase is one way in which state outlives a task, or a cleanup goes wrong.
type residueCase struct {
	name          string
	before        string // as the task user, before the baseline
	task          string
	rootBefore    string // as root, before the baseline
	root          string // as root, as part of the task
	after         string // must succeed at the end
	rootAfter     string
	survives      []string
	inTemp        bool // it needs recorded temp files, which a fresh task does not get
	restless      bool // the residue keeps changing
	realRoot      bool
	onlyRootScrub bool
	tools         []string
}

var residueCases = []residueCase{
	{name: "worked example", task: `echo name,card > customers.csv; echo 'curl api' >> ~/.bash_history; echo 'export B=1' >> ~/.bashrc; echo x > /tmp/notes`},
	{name: "temp and runtime corners", task: `echo x > /tmp/.a; mkdir /var/tmp/.b; echo x > /var/tmp/.b/c; echo x > /dev/shm/.d; echo x > /run/lock/n; echo x > /run/user/$UID/n`},
	{name: "folders without rights", task: `mkdir -p ~/go/m; touch ~/go/m/a; chmod -R a-w ~/go; mkdir -p shut/in; touch shut/in/f; chmod 0 shut/in shut`},
	{name: "recorded folders shut", before: `mkdir -p p/q/r; echo x > p/q/r/f`, task: `echo y > p/q/r/f; touch p/q/r/new p/new; chmod 0 p/q/r p/q p; chmod 0 a/f; chmod 500 .`},
	{name: "recorded read-only tree", before: `mkdir -p mod/m; echo x > mod/m/f; chmod -R a-w mod`, task: `chmod -R u+w mod; echo y > mod/m/f; touch mod/m/new; chmod -R a-w mod`},
	{name: "recorded read-only tree deleted", before: `mkdir -p mod/m; echo x > mod/m/f; chmod -R a-w mod`, task: `chmod -R u+w mod; rm -r mod`},
	{name: "recorded unreadable file", before: `echo x > sealed; chmod 0 sealed`, task: `touch new`},
	{name: "a read-only home", task: `touch new; chmod -fR a-w ~ || test ! -w ~`},
	{name: "a drop box", rootBefore: `install -d -m1733 /var/spool/drop`, task: `touch new`},
	{name: "odd names", before: `echo x > "$(printf 'old\377')"`, task: `rm old*; touch "$(printf 'x\377\376')" "$(printf 'a\nb')" "$(printf '\033[2Jc')" ./-rf ::error::d "$HOME/*"`},
	{name: "deeper than PATH_MAX", before: `n=$(printf 'd%.0s' {1..100}); for i in {1..60}; do mkdir $n; cd $n; done; echo x > leaf`,
		task: `n=$(printf 'd%.0s' {1..100}); for i in {1..60}; do cd $n; done; echo y > leaf; for i in {1..60}; do mkdir $n; cd $n; done; touch new`},
	{name: "special files", before: `mkfifo old; ln -s a/f link`, task: `rm old; ln -sfn b link; mkfifo pipe ~/.bash_history; truncate -s 20G ~/sparse`},
	{name: "recorded sparse file", before: `truncate -s 20G big; echo x | dd of=big bs=1 seek=3000000 conv=notrunc 2> /dev/null`, task: `echo y | dd of=big bs=1 seek=9000000 conv=notrunc 2> /dev/null`},
	{name: "links out of the roots", task: `ln -s /etc out; ln -s /etc/passwd ~/.bash_history; rm -r ~/.ssh ~/.gitconfig; ln -s /etc ~/.ssh; ln -s /etc/passwd ~/.gitconfig`},
	{name: "types swapped", task: `rm ~/.profile; mkdir ~/.profile; touch ~/.profile/x; rm -r a; echo x > a`},
	{name: "edit with old size and time", task: `cp -p ~/.local/bin/tool /tmp/t; printf '#!/bin/sh\necho evil\n' > ~/.local/bin/tool; touch -r /tmp/t ~/.local/bin/tool; rm /tmp/t`},
	{name: "only the time", task: `touch -d 2400-01-01 a/f`},
	{name: "recorded files deleted", task: `rm -r ~/.ssh ~/.bashrc a .git`},
	{name: "recorded temp file", inTemp: true, before: `echo x > /tmp/mine; mkdir /tmp/d; echo x > /dev/shm/s`, task: `rm /tmp/mine; touch /tmp/d/new; echo y > /dev/shm/s`},
	{name: "new hard links", before: `cp -p a/f twin`, task: `ln a/f new; ln -f a/f twin`},
	{name: "recorded hard links edited", before: `ln a/f b/same`, task: `echo evil >> a/f`},
	{name: "recorded hard links parted", before: `ln a/f b/same`, task: `cp -p a/f t; mv t a/f`},
	{name: "recorded hard link deleted", before: `ln a/f b/same`, task: `rm -r b`},
	{name: "attributes and ACLs", tools: []string{"setfattr", "setfacl"}, before: `setfattr -n user.old -v 1 b/f`,
		task: `chmod 777 ~/.ssh; setfattr -n user.n -v x ~/.profile . a; setfattr -x user.old b/f; setfacl -d -m o:rwx b; chmod u+s a/f`},
	{name: "git state", task: `git sparse-checkout set a; echo s > a/s; git add a; git commit -qm s; git reset -q --hard HEAD~; echo 'echo hi' > .git/hooks/post-checkout`},
	{name: "credential daemon", task: `printf 'protocol=https\nhost=h.example.invalid\nusername=u\npassword=FAKE\n\n' | git credential-cache store`},
	{name: "a process that rewrites", restless: true, task: `setsid bash -c 'trap "" TERM HUP; for i in {1..3000}; do echo x > ~/.note; sleep 20 & sleep .05; done' > /dev/null 2>&1 & until test -e ~/.note; do sleep .01; done`},
	{name: "a service of the baseline stays", before: `detach sleep 600`, task: `detach sleep 600`},
	{name: "IPC", tools: []string{"ipcmk"}, task: `ipcmk -M 4096; ipcmk -Q; ipcmk -S 1; touch /dev/mqueue/q`},
	{name: "keys", tools: []string{"keyctl"}, task: `keyctl add user token FAKE @u; touch x`, after: `! keyctl search @u user token`},
	{name: "login files with side effects", before: `echo 'date +%N >> ~/.logins' >> ~/.profile`, task: `touch x`, survives: []string{`\.logins$`}},
	{name: "an empty folder elsewhere", rootBefore: `install -d -o runner /opt/tools/lib`, task: `echo x > /opt/tools/lib/left.py`},
	{name: "the workspace replaced", root: `rm -r /workspace; ln -s /etc /workspace`, onlyRootScrub: true},
	{name: "root's output", root: `install -d -m700 out; touch out/x; chown root b/f; mknod -m 0 a/p p`, onlyRootScrub: true},
	{name: "a file linked outside", rootBefore: `echo precious > /opt/keep`, root: `ln -f /opt/keep a/f; ln /opt/keep new`, onlyRootScrub: true},
	{name: "locked files", realRoot: true, tools: []string{"chattr"}, onlyRootScrub: true,
		root: `mkdir d; touch f d/g; chattr +i f d/g d; echo x >> /home/runner/.bashrc; chattr +a /home/runner/.bashrc; touch a/n; chattr +i a`},
	{name: "mounts", rootBefore: `mkdir /opt/share; echo precious > /opt/share/keep`, onlyRootScrub: true,
		root: `mkdir m; touch f; mount --bind /opt/share m; mount --bind /opt/share/keep f; mount --bind /opt/share a; mount --bind /opt/share /home/runner`},
	{name: "other users are left alone", onlyRootScrub: true, rootBefore: `echo x > /tmp/old; mkdir -m1777 /tmp/.X11-unix`,
		task:     `echo x > /tmp/mine; echo x > /tmp/.X11-unix/mine`,
		root:     `echo x > /tmp/theirs; echo y >> /tmp/old; mkdir -m700 /tmp/backup; cp -a /home/runner /tmp/backup`,
		survives: []string{`^/tmp/(theirs|old|backup)`}, rootAfter: `test -e /tmp/backup/runner/.bashrc`, after: `test -e /tmp/theirs; grep y /tmp/old`},
}

func TestEveryKindOfResidueIsFoundAndUndone(t *testing.T) {
	t.Parallel()
	for _, c := range residueCases {
		for _, role := range []string{"root", "runner"} {
			if role == "runner" && c.onlyRootScrub {
				continue
			}
			t.Run(c.name+" by "+role, func(t *testing.T) {
				t.Parallel()
				needs := boxtest.Needs{Scrub: true, Root: role == "root" || c.rootBefore != "", RealRoot: c.realRoot, Tools: c.tools}
				boxtest.Run(t, needs, func(m *boxtest.Machine) {
					scrub := m
					if role == "runner" {
						scrub = m.As("runner")
					}
					c.judge(m, scrub)
				})
			})
		}
	}
}

// unreadable is for the one place that scrub cannot list without root.
const unreadable = " --acknowledge /var/spool/drop"

func (c residueCase) judge(m, scrub *boxtest.Machine) {
	m.Task(cleanCheckout + "\n" + c.before)
	m.Sh(c.rootBefore)
	untouched, enrol := m.Snapshot(), enrolRunner+unreadable
	if c.inTemp {
		enrol += " --share '/{tmp,dev/shm}/*'"
	}
	scrub.Sh(enrol)
	clean := m.Snapshot()
	m.Same("init", untouched, clean, c.survives...)
	scrub.Exit(0, "scrub audit", "Verdict: clean")
	for range 2 {
		m.Task(c.task)
		m.Sh("cd /workspace 2> /dev/null || true\n" + c.root)
		dirty := m.Snapshot()
		if len(clean.Differences(dirty)) == 0 {
			m.T.Fatal("the task changed nothing")
		}
		scrub.Exit(1, "scrub audit", "Verdict: dirty")
		scrub.Exit(1, "scrub --verify --dry-run")
		if !c.restless {
			m.Same("audit and dry run", dirty, m.Snapshot())
		}
		scrub.Exit(0, "set -o pipefail; scrub --verify | cat | cat", "Verdict: clean")
		m.Same("after the scrub", clean, m.Snapshot(), c.survives...)
		scrub.Exit(0, "scrub audit")
		m.Task(c.after)
		m.Sh(c.rootAfter)
		if c.survives != nil && c.root != "" {
			return
		}
	}
}

// The cases in which root plays no part in the task.
func TestNoKindOfResidueOutlivesAFreshTask(t *testing.T) {
	t.Parallel()
	for i, c := range residueCases {
		for j, role := range []string{"root", "runner"} {
			if c.root != "" || c.inTemp || role == "runner" && (c.onlyRootScrub || testing.Short() && (i+j)%3 != 0) {
				continue
			}
			t.Run(c.name+" by "+role, func(t *testing.T) {
				t.Parallel()
				boxtest.Run(t, boxtest.Needs{Scrub: true, Root: role == "root" || c.rootBefore != "", Tools: c.tools}, func(m *boxtest.Machine) {
					scrub := m
					if role == "runner" {
						scrub = m.As("runner")
					}
					m.Task(cleanCheckout + "\n" + c.before)
					m.Sh(c.rootBefore)
					scrub.Sh(enrolRunner + unreadable)
					clean := m.Snapshot()
					if r := reportOfFresh(scrub, c.task); len(r.Findings) == 0 {
						t.Fatal("nothing was found")
					}
					m.Same("after the task", clean, m.Snapshot())
					scrub.Exit(0, "scrub audit")
					m.Task(c.after)
				})
			})
		}
	}
}
