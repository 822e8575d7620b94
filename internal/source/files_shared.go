package source

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// sharedEntries decides which of other users' entries in the shared roots hold a task's work: what its
// containers made, what it made as root, and what it could write to or rename. It serves one comparison,
// from any goroutine.
type sharedEntries struct {
	*Set
	claims   *claims
	since    int64 // a task may have been at work from then on; 0 if none has
	elevated bool  // and may have been root
	recorded map[uint64]bool

	mu       sync.Mutex
	settled  map[string]bool // folders in which nothing more is to be judged
	doubted  []audit.Gap
	accounts map[uint32]bool
}

// ruling is the decision on one entry.
type ruling struct {
	tasks   bool   // it is the task's
	whole   bool   // and so is whatever it holds
	used    bool   // a live service uses it
	doubted bool   // it may well be the task's, so the machine is not known to be clean
	why     string // it stays, although a task may have made it
}

// weighSharedEntries gives a walk its say on other users' entries in the shared
// roots. When the walk is over, conclude adds what stayed in doubt.
func (s *Set) weighSharedEntries(ctx context.Context, walk *tree.Scope, how How) (conclude func(*Observation, []tree.Foreign)) {
	f := &sharedEntries{Set: s, claims: newClaims(s.e), settled: map[string]bool{}, accounts: map[uint32]bool{}}
	if !s.tasks.Since.IsZero() {
		f.since, f.elevated = s.tasks.Since.UnixNano(), !s.Between() && s.e.ComparesSystem() && s.e.HasRoot()
		f.recorded = sharedInodes(walk.Roots) // before the walk, which renews the stamps
	}
	walk.Claim, walk.Elevated = f.claims.on, f.elevated
	walk.Attribute = func(path string, entry tree.Stat, can tree.Rights) (bool, string) {
		return f.attribute(ctx, path, entry, can)
	}
	return func(seen *Observation, stayed []tree.Foreign) {
		for _, entry := range stayed {
			if entry.Edited != nil && f.recent(*entry.Edited) && !f.claims.isEnrolled(entry.Edited.UID) {
				f.doubt(entry.Path, writtenInUse(entry.Claim))
			}
		}
		slices.SortFunc(f.doubted, func(a, b audit.Gap) int { return strings.Compare(a.Name, b.Name) })
		seen.Gaps = append(seen.Gaps, f.doubted...)
		if how.Wiping && f.traced() {
			s.subject.Daemon.Traces.Prune()
			s.saveTraces()
		}
	}
}

func (f *sharedEntries) attribute(ctx context.Context, path string, entry tree.Stat, can tree.Rights) (tasks bool, why string) {
	r := f.byRights(path, entry, can)
	if r == (ruling{}) && f.isSettled(path) {
		return false, ""
	}
	if r == (ruling{}) {
		r = f.rule(path, entry)
	}
	if entry.IsDir() && (r.tasks || r.doubted) {
		r = f.ruleFolder(ctx, path, r)
	}
	if r.doubted {
		f.doubt(path, r.why)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if entry.IsDir() && (r.used || r.doubted) {
		f.settled[path] = true
	}
	return r.tasks, r.why
}

func (f *sharedEntries) doubt(path, why string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.doubted = append(f.doubted, f.Gap(path, why+"; remove it, or keep it in the policy"))
}

func (f *sharedEntries) isSettled(path string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ; len(f.settled) > 0 && path != "/"; path = filepath.Dir(path) {
		if f.settled[path] {
			return true
		}
	}
	return false
}

func (f *sharedEntries) recent(entry tree.Stat) bool { return f.since != 0 && entry.Ctime >= f.since }

// rule judges who made an entry, whatever it holds.
func (f *sharedEntries) rule(path string, entry tree.Stat) ruling {
	r := f.byContainers(path, entry)
	if r.tasks || r.used || r.why != "" && !r.doubted || !f.elevated {
		return r
	}
	if asRoot := f.byRoot(path, entry); asRoot != (ruling{}) {
		return asRoot
	}
	return r
}

// byRoot takes for the task's what root, or an id without an account, has made or written meanwhile.
func (f *sharedEntries) byRoot(path string, entry tree.Stat) ruling {
	if entry.IsDir() && strings.HasPrefix(filepath.Base(path), "systemd-private-") { // it goes with its service
		return ruling{used: true}
	}
	if !f.recent(entry) || entry.UID != 0 && f.hasAccount(entry.UID) {
		return ruling{}
	}
	if why := f.usedBy(path, entry); why != "" {
		return ruling{used: true, why: why}
	}
	if entry.IsDir() { // its ctime is that of its entries, which are judged themselves
		return ruling{tasks: tree.Birth(path) >= f.since}
	}
	return ruling{tasks: true}
}

// byRights judges an entry that may be anyone's by what the task user could have done to it.
func (f *sharedEntries) byRights(path string, entry tree.Stat, can tree.Rights) ruling {
	if !f.recent(entry) {
		return ruling{}
	}
	marked := can.Write && tree.HasUserXattrs(path)
	written := can.Write && entry.IsRegular() && (entry.Blocks > 0 || entry.Size > 0 || entry.Links > 1)
	// A rename moves the ctime alone. One out of a folder shows only in an inode that is on record.
	retouched := entry.Ctime != entry.Mtime.Sec*1e9+int64(entry.Mtime.Nsec)
	moved := f.recorded[entry.Ino] && tree.Birth(path) < f.e.Baseline.Recorded.UnixNano()
	renamed := can.Rename && (retouched || moved) || moved && retouched
	if !marked && !written && !renamed || f.claims.isEnrolled(entry.UID) {
		return ruling{}
	}
	switch why := f.usedBy(path, entry); {
	case why != "" && (marked || written):
		return ruling{doubted: true, why: writtenInUse(why)}
	case why != "" && moved:
		return ruling{doubted: true, why: "it is another user's, and was renamed while a task could have done so; " + why}
	case why != "":
		return ruling{used: true, why: why}
	case entry.IsDir() && !renamed:
		return ruling{doubted: true, why: "it is another user's folder, and has attributes that a task could have set"}
	}
	return ruling{tasks: true, whole: true}
}

func writtenInUse(claim string) string {
	return "it is another user's, and changed while a task could write to it; " + claim + ". Take away that right"
}

// sharedInodes returns the inodes that are on record in the shared roots.
func sharedInodes(roots []tree.Root) map[uint64]bool {
	inodes := map[uint64]bool{}
	for _, root := range roots {
		if root.Zone == tree.Shared && root.Node != nil && !root.Expired {
			root.Node.Each(func(n *tree.Node) { inodes[n.Stamp.Ino] = true })
		}
	}
	return inodes
}

// ruleFolder lets a folder's ruling stand only if nothing in it speaks against that.
func (f *sharedEntries) ruleFolder(ctx context.Context, top string, own ruling) ruling {
	var mixed atomic.Bool
	var user atomic.Value
	err := tree.Walk(ctx, top, func(e *tree.Entry) bool {
		if why := f.usedBy(e.Path(), e.Stat); why != "" {
			user.Store("it holds " + e.Name + ", and " + why)
		} else if own.tasks && !own.whole && !f.e.User.Owns(e.UID) && !f.rule(e.Path(), e.Stat).tasks {
			mixed.Store(true)
		}
		return user.Load() == nil
	}, func(string, error) { mixed.Store(true) })
	if why, used := user.Load().(string); used {
		return ruling{used: true, why: why}
	}
	if own.tasks && (err != nil || mixed.Load()) {
		return ruling{why: "the task may have made it, but not all that it holds"}
	}
	return own
}

// usedBy says what shows that someone else needs an entry, or returns "".
func (f *sharedEntries) usedBy(path string, entry tree.Stat) string {
	if why := f.claims.on(entry); why != "" {
		return why
	}
	const longestPID = 16
	namesProcess := slices.ContainsFunc([]string{".pid", ".lock", "-lock"}, func(end string) bool { return strings.HasSuffix(path, end) })
	if !namesProcess || !entry.IsRegular() || entry.Size > longestPID {
		return ""
	}
	pid, _ := strconv.Atoi(strings.TrimSpace(tree.Head(path, longestPID))) // 0 is no process
	p, errStat := proc.ReadStat(pid)
	owner, _, errOwner := proc.ReadOwner(pid)
	alive := errStat == nil && errOwner == nil && !p.Dead
	if !alive || pid == 1 || p.Kernel || f.e.User.Owns(owner.Real) {
		return ""
	}
	return "it names the live process " + p.Name + " (pid " + strconv.Itoa(pid) + "), of another user"
}

func (f *sharedEntries) hasAccount(uid uint32) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, asked := f.accounts[uid]; !asked {
		_, err := account.Lookup(strconv.FormatUint(uint64(uid), 10))
		f.accounts[uid] = err == nil
	}
	return f.accounts[uid]
}
