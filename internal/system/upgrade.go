package system

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/dpkg"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/sysfolder"
)

// upgradeTime bounds the wait for an upgrade to end.
const upgradeTime = 10 * time.Minute

// generated matches where the scripts of packages write what no package lists.
var generated = sync.OnceValue(func() pattern.State {
	return pattern.Compile(strings.Fields(`/boot /{initrd.img,vmlinuz}{,.old} /{bin,sbin,lib,lib32,lib64} /var/{cache,lib,log} /run
		/usr/{bin,sbin,include,lib,lib32,lib64,libexec,share,src}
		/etc/{alternatives,apparmor.d,ca-certificates.conf*,console-setup,fonts,ld.so.cache,localtime,mailcap,rc?.d,shells,ssl/certs,systemd/*/*.wants,timezone}
		/etc/{,*/,*/*/}*.{dpkg,ucf}-*`)...)
})

// upgrade is what has happened to the recorded packages since a sketch.
type upgrade struct {
	span                  // while dpkg was at work
	now   []dpkg.Package  // all packages
	names map[string]bool // those that it has changed
	paths map[string]bool // that those list
	mixed bool            // other packages have changed too
	// wanted is the paths that any package lists.
	wanted func() map[string]bool
}

// versions is how a sketch has the packages. One that is half installed has the lowest version.
func versions(all []dpkg.Package) map[string]string {
	known := map[string]string{}
	for _, p := range all {
		if p.Present {
			known[p.ID()] = versionOf(p)
		}
	}
	return known
}

func versionOf(p dpkg.Package) string {
	if !p.Installed {
		return "0~"
	}
	return p.Version
}

func packagesStirred(since time.Time) bool {
	return slices.ContainsFunc([]string{dpkg.StatusFile, dpkg.InfoFolder, dpkg.Folder + "/updates"}, func(abs string) bool {
		now, err := tree.Look(abs)
		return err == nil && now.Ctime >= since.UnixNano()
	})
}

// AwaitUpgrade waits for dpkg, if it has changed anything since a time. Half an upgrade cannot be judged.
func AwaitUpgrade(ctx context.Context, since time.Time) {
	ctx, cancel := context.WithTimeout(ctx, upgradeTime)
	defer cancel()
	if packagesStirred(since) {
		dpkg.Await(ctx)
	}
}

// findUpgrade returns nil if there has been none.
func findUpgrade(e *enrolment.Enrolment, sketch *state.Sketch, changes []tree.Change) *upgrade {
	relisted, inDatabase := map[string]bool{}, false
	for _, c := range changes {
		inDatabase = inDatabase || within(c.Path, dpkg.Folder)
		if path.Ext(c.Path) == ".list" {
			relisted[dpkg.InfoOwner(c.Path)] = true
		}
	}
	if !inDatabase {
		return nil
	}
	u := &upgrade{now: dpkg.Status(), names: map[string]bool{}, paths: map[string]bool{}}
	changed := u.changedSince(sketch.Packages, relisted)
	u.choose(e, sketch, changed)
	if len(u.names) == 0 {
		return nil
	}
	for name := range changed {
		u.mixed = u.mixed || !u.names[name]
	}
	u.wanted = sync.OnceValue(u.allPaths)
	u.measure(e, sketch.At.UnixNano())
	return u
}

// changedSince returns the names of the packages that were installed, removed, or installed anew.
func (u *upgrade) changedSince(was map[string]string, relisted map[string]bool) map[string]bool {
	changed, now := map[string]bool{}, versions(u.now)
	for _, side := range []map[string]string{was, now} {
		for id := range side {
			if name, _, _ := strings.Cut(id, ":"); was[id] != now[id] || relisted[name] {
				changed[name] = true
			}
		}
	}
	return changed
}

// choose picks the packages that are part of the upgrade: recorded ones that have not gone back, the
// new ones that those need, and all that unattended-upgrades has done. Under whole_system what is
// known to be a task's upgrade is none, since it can be undone.
func (u *upgrade) choose(e *enrolment.Enrolment, sketch *state.Sketch, changed map[string]bool) {
	tasks := map[string]bool{}
	for _, run := range dpkg.History(sketch.At) {
		for _, name := range run.Packages {
			tasks[name] = tasks[name] || run.RequestedBy == e.User.Name
			if run.Unattended && changed[name] {
				u.names[name] = true
			}
		}
	}
	onlyTasks := e.User.UID == 0 && !enrolment.Booted()
	for _, p := range u.now {
		was, recorded := sketch.Packages[p.ID()]
		undone := e.Policy.WholeSystem && (onlyTasks || tasks[p.Name])
		if changed[p.Name] && recorded && p.Present && dpkg.Compare(p.Version, was) >= 0 && !undone {
			u.names[p.Name] = true
		}
	}
	for grew := true; grew; {
		grew = false
		for _, p := range u.now {
			_, recorded := sketch.Packages[p.ID()]
			if changed[p.Name] && !recorded && !u.names[p.Name] && u.needs(p.Name) {
				u.names[p.Name], grew = true, true
			}
		}
	}
}

func (u *upgrade) needs(name string) bool {
	return slices.ContainsFunc(u.now, func(p dpkg.Package) bool { return u.names[p.Name] && slices.Contains(p.Depends, name) })
}

// measure reads the packages' lists. dpkg began when it made the first of their files, and ended with its status file.
func (u *upgrade) measure(e *enrolment.Enrolment, since int64) {
	status, _ := tree.Look(dpkg.StatusFile) // without it no span holds anything
	u.span = span{status.Ctime, status.Ctime}
	for _, p := range u.now {
		if !u.names[p.Name] {
			continue
		}
		earlier, _ := e.RecordedContent(p.List(), dpkg.MaxFile) // only whole_system has it
		for _, abs := range dpkg.Paths(string(earlier)) {
			u.paths[abs] = true
		}
		info := strings.TrimSuffix(p.List(), "list")
		for _, abs := range append(dpkg.Paths(tree.Head(p.List(), dpkg.MaxFile)), p.List(), info+"md5sums", info+"preinst", info+"postinst") {
			u.paths[abs] = true
			if now, err := tree.Look(abs); err == nil && !now.IsDir() && !slices.Contains(p.Conffiles, abs) {
				u.from = min(u.from, max(since, cmp.Or(tree.Birth(abs), now.Ctime)))
			}
		}
	}
}

func (u *upgrade) allPaths() map[string]bool {
	all := map[string]bool{}
	for _, p := range u.now {
		if !p.Present {
			continue
		}
		for _, abs := range dpkg.Paths(tree.Head(p.List(), dpkg.MaxFile)) {
			all[abs] = true
		}
	}
	return all
}

// made reports whether a change is the upgrade's. It must have come while dpkg was at work, to a
// path of the packages or to one that their scripts may write.
func (u *upgrade) made(c *tree.Change) bool {
	when, folder := timeOf(c), path.Dir(c.Path)
	switch {
	case folder == dpkg.InfoFolder:
		return u.names[dpkg.InfoOwner(c.Path)]
	case u.paths[c.Path] && c.Deleted():
		return !u.wanted()[c.Path]
	case u.paths[c.Path]:
		return u.holds(span{when.to, when.to})
	case !u.holds(when) || c.Deleted() && u.wanted()[c.Path]:
		return false
	case u.mixed: // either side's scripts may have made it, but a new kernel needs its own
		return within(c.Path, "/boot") && u.paths["/boot"]
	}
	return generated().At(c.Path).Covered() || u.paths[folder] && !sysfolder.Is(folder)
}

// statusAlone returns the recorded status file, with the upgraded packages as they are now.
func (u *upgrade) statusAlone(e *enrolment.Enrolment) (status []byte) {
	recorded, err := e.RecordedContent(dpkg.StatusFile, dpkg.MaxFile)
	if err != nil {
		return nil
	}
	all := slices.Concat(
		slices.DeleteFunc(dpkg.Parse(string(recorded)), func(p dpkg.Package) bool { return u.names[p.Name] }),
		slices.DeleteFunc(slices.Clone(u.now), func(p dpkg.Package) bool { return !u.names[p.Name] }),
	)
	slices.SortStableFunc(all, func(a, b dpkg.Package) int { return strings.Compare(a.Name, b.Name) })
	for _, p := range all {
		status = append(status, p.Stanza+"\n\n"...)
	}
	return status
}
