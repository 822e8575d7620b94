package source

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// daemonItems is the source for what a container daemon holds.
type daemonItems struct{ items }

// withDaemon tells the surfaces who shares the policy's daemon, and what has run in it.
func withDaemon(s *surface.Scope, e *enrolment.Enrolment, busy func() []*account.User) *container.Scope {
	if e.Policy.Containers.Socket == "" {
		return &container.Scope{Scope: s}
	}
	return &container.Scope{Scope: s, Recorded: e.Baseline.Recorded, Neighbours: daemonSharers(e, busy), Traces: loadTraces(e), Copies: container.Copies{Dir: e.Store}}
}

// Daemon returns the policy's container daemon, with what was recorded of it.
func (s *Set) Daemon() *container.Scope { return s.subject.Daemon }

// CopyImages keeps a copy of the baseline's images, unless tasks have views, in which they cannot delete any.
func CopyImages(ctx context.Context, e *enrolment.Enrolment) {
	if s, err := All(e, Tasks{}); err == nil && !e.Policy.Task.Fresh { // the next look reports the error
		s.copyImages(ctx, 10*time.Minute)
	}
}

func (s *Set) copyImages(ctx context.Context, limit time.Duration) {
	if s.e.Policy.Containers.Socket != "" && !s.e.FilesOnly && !s.e.Observing() {
		_ = s.subject.Daemon.CopyImages(ctx, limit) // a scrub names what is lost for want of a copy
	}
}

func (s daemonItems) Look(ctx context.Context, how How) (*Observation, error) {
	seen, err := s.items.Look(ctx, how)
	if err != nil {
		return nil, err
	}
	seen.Residue = daemonResidue{seen.Residue, s.Set}
	return seen, nil
}

type daemonResidue struct {
	Residue
	set *Set
}

// Undo first stores the traces: once a container has gone, they alone say which
// files are its, should this scrub be killed before it has removed those.
func (r daemonResidue) Undo(ctx context.Context, chosen []int) (Undone, error) {
	if len(chosen) > 0 {
		r.set.saveTraces()
	}
	return r.Residue.Undo(ctx, chosen)
}

// loadTraces returns none if they cannot be read, which is no evidence either way.
func loadTraces(e *enrolment.Enrolment) *container.Traces {
	return state.ReadNote[container.Traces](e.Store, state.Traces)
}

func (s *Set) saveTraces() {
	_ = state.WriteNote(s.e.Store, state.Traces, s.subject.Daemon.Traces) // a full disk must not block the wipe, and this command still has them
}

// daemonSharers returns the function that lists the other users of the policy's daemon.
func daemonSharers(e *enrolment.Enrolment, busy func() []*account.User) func() []container.Neighbour {
	socket := enrolment.Resolved(e.User.Expand(strings.TrimPrefix(e.Policy.Containers.Socket, "unix://")))
	return func() (all []container.Neighbour) {
		var working []*account.User
		if busy != nil {
			working = busy()
		}
		for _, folder := range e.OtherStateDirs() {
			user, err := account.Lookup(filepath.Base(folder))
			if err != nil {
				continue
			}
			if n, shares := enrolledSharer(user, folder, socket); shares {
				n.Busy = slices.ContainsFunc(working, func(u *account.User) bool { return u.UID == user.UID })
				all = append(all, n)
			}
		}
		if os.Geteuid() != 0 {
			all = append(all, activeSharers(e.User, socket)...)
		}
		return all
	}
}

// enrolledSharer describes another enrolment, and reports whether its tasks can use the socket.
func enrolledSharer(user *account.User, stateDir, socket string) (n container.Neighbour, shares bool) {
	n = container.Neighbour{Name: user.Name, StateDir: stateDir, Folders: []string{user.Home}}
	record, err := state.At(stateDir).Header(state.Baseline)
	if err != nil {
		return n, true
	}
	for _, root := range record.Roots {
		if root.Zone == tree.Restore {
			n.Folders = append(n.Folders, root.Path)
		}
	}
	// A daemon that the record does not name may be this one.
	sameDaemon := !record.LookedAt(aspect.Reach) || enrolment.Resolved(record.Reach.Containers) == socket
	var items map[string][]surface.Item
	if record.LookedAt(aspect.ContainerDaemon) && sameDaemon && json.Unmarshal(record.Surfaces, &items) == nil {
		n.Compares, n.Recorded, n.Keep = true, items[string(audit.Container)], containerKeeps(record.Reach)
	}
	return n, n.Compares || len(record.Privileges) > 0 || reaches(user, socket)
}

// neighboursClaim returns a test for what the tasks of the daemon's other users have left in it, or
// may have made since they opened. That is not the admin's, although no task of this user's is open.
func (s *Set) neighboursClaim() func(id string) bool {
	var claims []func(id string) bool
	if s.subject.Daemon.Neighbours != nil {
		for _, n := range s.subject.Daemon.Neighbours() {
			if !n.Compares {
				continue
			}
			theirs := state.ReadNote[opening](state.At(n.StateDir), state.Opening)
			t := cmp.Or(theirs.Surfaces[string(audit.Container)], &tally{})
			claims = append(claims, func(id string) bool {
				found := slices.ContainsFunc(t.Items, func(item surface.Item) bool { return item.ID == id })
				return slices.Contains(t.Left, id) || n.Busy && !found
			})
		}
	}
	return func(id string) bool {
		return slices.ContainsFunc(claims, func(claim func(string) bool) bool { return claim(id) })
	}
}

func containerKeeps(reach *state.Reach) (keeps []rules.Keep) {
	for _, keep := range reach.Keeps {
		if glob, ok := strings.CutPrefix(keep, "container "); ok {
			keeps = append(keeps, rules.Keep{Container: glob})
		}
	}
	return keeps
}

// activeSharers returns the users who can use the socket and have a process. Without
// root, nothing else shows that one of them is enrolled and has a task.
func activeSharers(self *account.User, socket string) (all []container.Neighbour) {
	pids, _ := proc.PIDs() // the census of processes reports what cannot be listed
	asked := map[uint32]bool{0: true}
	for _, pid := range pids {
		owner, _, err := proc.ReadOwner(pid)
		if err != nil || asked[owner.Real] || self.Owns(owner.Real) {
			continue
		}
		asked[owner.Real] = true
		if user, err := account.Lookup(strconv.FormatUint(uint64(owner.Real), 10)); err == nil && reaches(user, socket) {
			all = append(all, container.Neighbour{Name: user.Name, Busy: true, Folders: []string{user.Home}})
		}
	}
	return all
}

func reaches(user *account.User, socket string) bool {
	who := tree.Access{User: user}
	return who.Enters(socket) && who.Writes(socket)
}
