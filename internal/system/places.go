package system

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/dpkg"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/sysfolder"
)

// restless matches what sudo, logins, package managers and the usual timers write of their own
// accord, and scrub's own settings.
var restless = strings.Fields(`
	/etc/{adjtime,blkid.tab*,.pwd.lock,.updated,mtab,lvm/cache,docker/key.json,{passwd,shadow,group,gshadow,subuid,subgid}-}
	/etc/{scrub,sudoers.d/scrub-*} /etc/systemd/system/{,*/}scrub-{boot,serve}-*
	/root/{.bash_history,.lesshst,.viminfo,.wget-hsts,.sudo_as_admin_successful,.cache/motd.legal-displayed}
	/{run,var/lib,var/db}/{sudo,sudo-rs,faillock} /run/{utmp,xtables.lock,mount,systemd,user,cni,containerd,containers,crun,docker,libpod,netns,podman,runc}
	/var/log/{apt,auth.log,alternatives.log,btmp,dpkg.log,faillog,journal,lastlog,secure,sudo*,unattended-upgrades,wtmp}
	/var/cache/{PackageKit,app-info,apparmor,apt,containers,cracklib,cups,debconf,dnf,fontconfig,fwupd*,ldconfig,libdnf5,locate,man,motd-news,private,snapd,swcatalog,yum}
	/var/lib/{PackageKit,apt,command-not-found,fwupd,landscape,mlocate,plocate,swcatalog,ubuntu-advantage,ubuntu-release-upgrader,unattended-upgrades,update-manager,update-notifier}
	/var/lib/{alsa,buildkit,cni,crio,fail2ban,google,incus,lxd,nfs,ntp,ntpsec,sss,tailscale} /var/snap/*/common /opt/containerd
	/var/lib/dpkg/{*-old,lock,lock-frontend,triggers/Lock} /var/lib/rpm/{.rpm.lock,__db.*,*-shm}
	/var/{.updated,mail} /var/spool/{anacron,clientmqueue,cron/atjobs/.SEQ,cups,exim4,mail,mqueue,rsyslog}`)

// walkOf returns the walk of every local filesystem, less what the policy deals with and what the
// sketch leaves out. Its roots are empty.
func walkOf(e *enrolment.Enrolment, sketch *state.Sketch) (*tree.Scope, error) {
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	visible, err := mounts.Visible()
	if err != nil {
		return nil, err
	}
	policy := now.Walk()
	walk := &tree.Scope{Who: tree.Access{User: &account.User{}}, Skip: policy.Skip, Hashes: hashes}
	walk.Keep = slices.Concat(restless, policy.Keep, sketch.Keep, now.Globs(waived(e)...))
	elsewhere := slices.Concat(enrolment.DaemonFolders(), dockerData(), sketch.Services, tree.Paths(policy.Roots))
	for _, other := range e.OtherClaims() {
		elsewhere = append(elsewhere, slices.DeleteFunc(tree.Paths(other.Roots), sysfolder.Is)...)
	}
	for _, place := range elsewhere {
		for _, name := range now.Names(place) {
			walk.Keep = append(walk.Keep, pattern.Quote(name))
		}
	}
	leftOut := pattern.Compile(walk.Keep...)
	for _, m := range visible {
		walk.Skip = append(walk.Skip, m.Mountpoint)
		holdsFiles := mounts.Local(m) && mounts.Writable(m) && m.FSType != "devtmpfs" && !sysfolder.Kernel(m.Mountpoint)
		if holdsFiles && !leftOut.At(m.Mountpoint).Covered() && now.Decide(m.Mountpoint).Treatment == scope.Outside {
			walk.Roots = append(walk.Roots, tree.Root{Path: m.Mountpoint, Zone: tree.Guard})
		}
	}
	return walk, nil
}

// dockerData returns where Docker keeps its images, if that is not the usual place.
func dockerData() []string {
	var settings struct {
		Root string `json:"data-root"`
	}
	if json.Unmarshal([]byte(tree.Head("/etc/docker/daemon.json", 1<<20)), &settings) != nil || !path.IsAbs(settings.Root) || sysfolder.Is(settings.Root) {
		return nil
	}
	return []string{enrolment.Resolved(settings.Root)}
}

// waived returns the policy's globs for the mounts that it keeps, and the places that it acknowledges as gaps.
func waived(e *enrolment.Enrolment) (globs []string) {
	for _, keep := range e.Policy.Keep {
		for _, glob := range []string{keep.Mount, keep.Gap} {
			if path.IsAbs(e.User.Expand(glob)) {
				globs = append(globs, glob)
			}
		}
	}
	return globs
}

// hashes picks the files that people edit by hand, so that one which is put right is known again.
func hashes(folder, name string, size int64) bool {
	const small = 256 << 10
	if folder == dpkg.Folder {
		return name == path.Base(dpkg.StatusFile)
	}
	edited := folder == "/" || within(folder, "/etc", "/root", "/opt", "/srv", "/usr/local", "/var/spool")
	return edited && size <= small
}

func within(abs string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return pattern.Within(folder, abs) })
}
