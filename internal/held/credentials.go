package held

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// All that may be a task's is searched for credentials. These say how much of what can be moved
// is searched before the move, and so delays the wipe. A failed task's files are worth a wait.
const (
	quickScan  = 2 << 20
	longerScan = 256 << 20
	scanTime   = time.Minute
)

var errUnsearched = errors.New("it could not be searched for credentials in time")

// places has, by where each of some trees lies, the path that it stands for.
type places map[string]string

// path returns the path that something in one of the trees stands for.
func (p places) path(at string) string {
	for top := at; top != "/"; top = filepath.Dir(top) {
		if path, ok := p[top]; ok {
			return path + at[len(top):]
		}
	}
	return at
}

// search returns where the entries lie that hold a secret. After an error there may be more.
func (p places) search(ctx context.Context, o scan.Options) (holders []string, err error) {
	if len(p) == 0 {
		return nil, nil
	}
	usual := o.KnownAs
	o.Paths = slices.Collect(maps.Keys(p))
	o.Holder = func(at string) { holders = append(holders, at) }
	o.KnownAs = func(at string) string {
		if usual == nil {
			return p.path(at)
		}
		return usual(p.path(at))
	}
	result, err := scan.Run(ctx, o)
	if err != nil || len(result.Unread) == 0 || os.Geteuid() == 0 {
		return holders, err
	}
	for top := range p { // a mode does not keep a file from being copied
		defer tree.OpenUp(ctx, top)()
	}
	_, err = scan.Run(ctx, o)
	return holders, err
}

// findCredentials notes the paths, at or below the chosen ones, that hold a task's credentials:
// those that the rules name as such, and those in which a scan finds a secret. What it has not
// scanned is unsifted if it is to be moved, and has failed otherwise. The list is in order of size.
func (w *batchWriter) findCredentials(ctx context.Context, chosen []*Doomed) {
	w.unsifted = map[string]bool{}
	if w.outcome == NoTask && w.whose != Task || w.whose == Another && !w.outcome.open() {
		return
	}
	chosen = slices.DeleteFunc(slices.Clone(chosen), func(d *Doomed) bool { return d.Kind != Whole || slices.Contains(w.wanted, d.Path) })
	var small, large []*Doomed
	var total int64
	for _, d := range chosen {
		total += d.Room
		switch waits := w.outcome == Failed && total <= longerScan; {
		case d.borrowed(): // a scan would find the machine's own credential
		case total <= quickScan:
			small = append(small, d)
		case waits || d.Moved == 0 || w.whose == Another:
			large = append(large, d)
		default:
			w.unsifted[d.Path] = true
		}
	}
	ctx, cancel := context.WithTimeout(ctx, scanTime)
	defer cancel()
	w.scan(ctx, small, w.byRules(chosen))
	w.scan(ctx, large, places{})
	for _, d := range chosen { // only this scrub knows the task's tokens
		for _, at := range w.given.HoldersOfTokens(context.WithoutCancel(ctx), d.source()) {
			w.secret[d.Path+at[len(d.source()):]] = true
		}
	}
}

// byRules notes what is a credential by its name, and returns what may be one.
func (w *batchWriter) byRules(chosen []*Doomed) (suspects places) {
	suspects, lying := places{}, places{}
	for _, d := range chosen {
		lying[d.Path] = d.source()
	}
	for _, f := range w.wipe.Findings {
		top := cmp.Or(f.Within, f.Name)
		if lying[top] == "" || !pattern.Within(top, f.Name) {
			continue
		}
		at := lying.path(f.Name)
		switch {
		case f.Kind != rules.Credential && f.Kind != rules.History:
		case f.Kind == rules.History || rules.SometimesCredential(f.Rule):
			suspects[at] = f.Name
		case w.mayBeTasks(at):
			w.secret[f.Name] = true
		}
	}
	return suspects
}

func (w *batchWriter) scan(ctx context.Context, all []*Doomed, where places) {
	for _, d := range all {
		if !w.secret[d.Path] && (d.Seen.IsDir() || w.mayBeTasks(d.source())) {
			where[d.source()] = d.Path
		}
	}
	e := w.store.e
	o := scan.Options{Policy: e.ScanPolicy(), Key: e.Store.FingerprintKey(), KnownAs: e.Catalogue(e.Baseline.Login).Usual}
	if w.whose == Another { // little of it is worth reading
		o.Skip = func(at string) bool {
			s, err := tree.Look(at)
			return err == nil && !s.IsDir() && !w.mayBeTasks(at)
		}
	}
	holders, err := where.search(ctx, o)
	for _, at := range holders {
		if w.mayBeTasks(at) {
			w.secret[where.path(at)] = true
		}
	}
	for _, d := range all {
		switch {
		case err == nil || w.whose == Another:
		case d.Moved != 0:
			w.unsifted[d.Path] = true
		default:
			w.failed[d.Path] = errUnsearched
		}
	}
}

// mayBeTasks reports whether a task can have put what it holds into an entry.
func (w *batchWriter) mayBeTasks(at string) bool {
	e := w.store.e
	s, err := tree.Look(at)
	if err != nil || e.User.Owns(s.UID) {
		return true
	}
	const othersWrite = 0o022
	writable := s.IsRegular() && s.Mode&othersWrite != 0
	return w.outcome.open() && (writable || len(e.Baseline.Privileges) > 0)
}
