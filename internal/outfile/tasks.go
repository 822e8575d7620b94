package outfile

import (
	"path/filepath"
	"slices"
	"sync"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Tasks is what is known of the users that tasks run as. It rests on no policy, so a broken
// one keeps no receipt from being written.
type Tasks []taskUser

type taskUser struct {
	*account.User
	enrolled bool
	outline  *state.Manifest        // empty without a baseline that can be read
	whole    func() *state.Manifest // likewise; it is read only to judge a link
}

// TasksOf returns the user that the options name, and every other that root has enrolled.
func TasksOf(o enrolment.Options) (tasks Tasks) {
	meant := []enrolment.Options{o}
	for _, user := range enrolment.Meant(enrolment.Options{}) {
		meant = append(meant, enrolment.Options{User: user})
	}
	seen := map[string]bool{}
	for _, options := range meant {
		site, err := enrolment.Locate(options)
		if err != nil || seen[site.StateDir()] {
			continue
		}
		seen[site.StateDir()] = true
		tasks = append(tasks, TasksAt(site)...)
	}
	return tasks
}

// TasksAt returns the user of one enrolment.
func TasksAt(site enrolment.Site) Tasks {
	u := taskUser{User: site.User, enrolled: site.Store.Has(state.Baseline)}
	if !u.enrolled && u.IsCaller() {
		return nil
	}
	u.whole = sync.OnceValue(func() *state.Manifest {
		if m, err := site.Store.Load(state.Baseline); err == nil {
			return m
		}
		return &state.Manifest{}
	})
	outline, err := site.Store.Header(state.Baseline)
	if err != nil {
		outline = u.whole()
	}
	u.outline = outline
	if recorded, err := site.For(outline.User); err == nil {
		u.User = recorded.User
	}
	return Tasks{u}
}

// apart reports whether the user's rights tell its files from the caller's.
func (u taskUser) apart() bool { return u.UID != 0 && !u.IsCaller() }

func (t Tasks) enrolled() bool {
	return slices.ContainsFunc(t, func(u taskUser) bool { return u.enrolled })
}

func (t Tasks) own(uid uint32) bool {
	return slices.ContainsFunc(t, func(u taskUser) bool { return u.Owns(uid) })
}

func (t Tasks) ownedApart(uid uint32) bool {
	return slices.ContainsFunc(t, func(u taskUser) bool { return u.apart() && u.Owns(uid) })
}

// write reports whether a task that has other rights than the caller may write a folder.
func (t Tasks) write(folder string) bool {
	return slices.ContainsFunc(t, func(u taskUser) bool { return u.apart() && tree.Access{User: u.User}.Writes(folder) })
}

// shareRoot reports whether a folder lies in a root of tasks that have, or can get, the
// caller's rights. Modes say nothing of what those have made.
func (t Tasks) shareRoot(folder string) bool {
	return slices.ContainsFunc(t, func(u taskUser) bool {
		root := tree.Innermost(u.outline.Roots, folder)
		if root == nil || u.apart() && len(u.outline.Privileges) == 0 {
			return false
		}
		isDevices := pattern.Within("/dev", folder) && !pattern.Within("/dev/shm", folder)
		return !isDevices
	})
}

// recorded reports whether a baseline has this link.
func (t Tasks) recorded(link, target string) bool {
	absolute := filepath.Clean(target)
	if !filepath.IsAbs(target) {
		absolute = filepath.Join(filepath.Dir(link), target)
	}
	return slices.ContainsFunc(t, func(u taskUser) bool {
		// A ".." after another link would not lead where the cleaned path does.
		if reach := u.outline.Reach; reach != nil && reach.Links[link] == absolute && target == filepath.Clean(target) {
			return true
		}
		root := tree.Innermost(u.whole().Roots, link)
		if root == nil {
			return false
		}
		node := root.Find(link)
		return node != nil && node.Target() == target
	})
}
