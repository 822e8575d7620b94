package source

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// containerFiles decides which of other users' new entries in the shared roots the
// task's containers made. It serves one comparison, from any goroutine.
type containerFiles struct {
	*Set
	claims *claims

	mu       sync.Mutex
	settled  map[string]bool // folders in which nothing more is to be judged
	doubted  []audit.Gap
	accounts map[uint32]bool
}

// ruling is the decision on one entry.
type ruling struct {
	tasks   bool   // it is the task's
	used    bool   // a live service uses it
	doubted bool   // it may well be the task's, so the machine is not known to be clean
	why     string // it stays, although a container may have made it
}

// weighSharedEntries gives a walk its say on other users' entries in the shared
// roots. When the walk is over, conclude adds what stayed in doubt.
func (s *Set) weighSharedEntries(ctx context.Context, walk *tree.Scope, how How) (conclude func(*Observation)) {
	f := &containerFiles{Set: s, claims: newClaims(s.e), settled: map[string]bool{}, accounts: map[uint32]bool{}}
	walk.Claim = f.claims.on
	traces := s.subject.Daemon.Traces
	if traces == nil || !traces.Any() {
		return func(*Observation) {}
	}
	walk.Attribute = func(path string, entry tree.Stat) (bool, string) { return f.attribute(ctx, path, entry) }
	return func(seen *Observation) {
		slices.SortFunc(f.doubted, func(a, b audit.Gap) int { return strings.Compare(a.Name, b.Name) })
		seen.Gaps = append(seen.Gaps, f.doubted...)
		if how.Wiping {
			traces.Prune()
			s.saveTraces()
		}
	}
}

func (f *containerFiles) attribute(ctx context.Context, path string, entry tree.Stat) (tasks bool, why string) {
	if f.isSettled(path) {
		return false, ""
	}
	r := f.rule(path, entry)
	if entry.IsDir() && (r.tasks || r.doubted) {
		r = f.ruleFolder(ctx, path, r)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if entry.IsDir() && (r.used || r.doubted) {
		f.settled[path] = true
	}
	if r.doubted {
		f.doubted = append(f.doubted, f.Gap(path, r.why+"; remove it, or keep it in the policy"))
	}
	return r.tasks, r.why
}

func (f *containerFiles) isSettled(path string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ; len(f.settled) > 0 && path != "/"; path = filepath.Dir(path) {
		if f.settled[path] {
			return true
		}
	}
	return false
}

// rule judges an entry by itself, whatever it holds.
func (f *containerFiles) rule(path string, entry tree.Stat) ruling {
	born := tree.Birth(path)
	by := f.subject.Daemon.Author(path, cmp.Or(born, entry.Ctime), tree.Birth)
	if by.Evidence == container.NoEvidence {
		return ruling{}
	}
	if why := f.usedBy(path, entry); why != "" {
		return ruling{used: true, why: why}
	}
	during := "it appeared while container " + by.Container
	switch {
	case by.Evidence == container.Contested:
		return ruling{why: during + " ran, which is not this task's to remove"}
	case entry.UID != 0 && !by.Dedicated && !slices.Contains(by.Users, entry.UID) && f.hasAccount(entry.UID):
		return ruling{why: during + " ran, but belongs to another account"}
	case by.Evidence == container.Possible:
		return ruling{doubted: true, why: during + " may have had the folder mounted, and nothing says whether it had"}
	case born == 0:
		return ruling{doubted: true, why: "it changed while container " + by.Container + " had the folder mounted, and its filesystem does not say when it was made"}
	case entry.IsDir(): // its ctime is that of its entries, which are judged themselves
	case f.subject.Daemon.Author(path, entry.Ctime, tree.Birth).Evidence != container.Mounted:
		open := entry.Mode&0o002 != 0 // so the task may be who changed it
		return ruling{doubted: open, why: during + " had the folder mounted, but has been changed since"}
	}
	return ruling{tasks: true}
}

// ruleFolder lets a folder's ruling stand only if nothing in it speaks against that.
func (f *containerFiles) ruleFolder(ctx context.Context, top string, own ruling) ruling {
	var mixed atomic.Bool
	var user atomic.Value
	err := tree.Walk(ctx, top, func(e *tree.Entry) bool {
		if why := f.usedBy(e.Path(), e.Stat); why != "" {
			user.Store("it holds " + e.Name + ", and " + why)
		} else if own.tasks && !f.e.User.Owns(e.UID) && !f.rule(e.Path(), e.Stat).tasks {
			mixed.Store(true)
		}
		return user.Load() == nil
	}, func(string, error) { mixed.Store(true) })
	if why, used := user.Load().(string); used {
		return ruling{used: true, why: why}
	}
	if own.tasks && (err != nil || mixed.Load()) {
		return ruling{why: "a container of the task's made it, but not all that it holds"}
	}
	return own
}

// usedBy says what shows that someone else needs an entry, or returns "".
func (f *containerFiles) usedBy(path string, entry tree.Stat) string {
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

func (f *containerFiles) hasAccount(uid uint32) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, asked := f.accounts[uid]; !asked {
		_, err := account.Lookup(strconv.FormatUint(uint64(uid), 10))
		f.accounts[uid] = err == nil
	}
	return f.accounts[uid]
}
