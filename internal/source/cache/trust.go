package cache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	maxLockfiles     = 256
	maxLockfileBytes = 64 << 20 // of all that one pattern matches
	// keptCheckouts is how many different checkouts' lockfiles count under
	// trust_checkout. The wipe takes each away, and jobs alternate between branches.
	keptCheckouts = 8
	// maxPinned bounds what tasks can make every later scrub store and read: some
	// 100,000 packages.
	maxPinned = 16 << 20
)

// Trust is what a cache is checked against.
type Trust struct {
	Sums Sums
	Why  string // why these sums can be trusted, or why there are none
}

// PinName is a file name for what Pin returns. It changes with whatever
// changes the pin's meaning.
func (c Cache) PinName() string {
	sum := sha256.Sum256(fmt.Appendln(nil, c.Kind, c.TrustCheckout, c.Lockfile))
	return fmt.Sprintf("%s-%x.json", c.Kind, sum[:8])
}

// Pin reads the lockfiles that the task could write, and returns them for a
// later Trust. Call it only between tasks, unless TrustCheckout is set.
func (c Cache) Pin(ctx context.Context, old []byte) ([]byte, error) {
	files, err := c.lockfiles(ctx)
	if err != nil {
		return nil, err
	}
	pins, err := unseal[[]Sums](old)
	if errors.Is(err, errNewer) {
		return nil, fmt.Errorf("the record of %s: %w", c.Lockfile, err)
	}
	if !c.TrustCheckout {
		pins = nil
	}
	pins = withNewest(files.reachable, pins)
	return seal(newestThatFit(pins)), nil
}

func newestThatFit(pins []Sums) []Sums {
	room := maxPinned
	for i, sums := range pins {
		room -= sums.weight()
		if room < 0 || i == keptCheckouts {
			return pins[:i]
		}
	}
	return pins
}

func withNewest(newest Sums, pins []Sums) []Sums {
	if len(newest) == 0 {
		return pins
	}
	return append([]Sums{newest}, slices.DeleteFunc(pins, func(s Sums) bool { return maps.EqualFunc(s, newest, slices.Equal) })...)
}

// Trust joins the lockfiles that are out of the task's reach with the pinned
// ones. After an error, nothing should be removed: the fault is not a task's.
func (c Cache) Trust(ctx context.Context, pinned []byte) (Trust, error) {
	files, err := c.lockfiles(ctx)
	if err != nil {
		return Trust{}, err
	}
	pins, err := unseal[[]Sums](pinned)
	if errors.Is(err, errNewer) {
		return Trust{}, fmt.Errorf("the record of %s: %w", c.Lockfile, err)
	} // a damaged one vouches for nothing, and the next Pin replaces it
	if c.TrustCheckout {
		pins = withNewest(files.reachable, pins)
	}
	t := Trust{Sums: files.safe, Why: c.Lockfile + ", which the task cannot write"}
	for _, sums := range pins {
		for name, digests := range sums {
			if t.Sums[name] == nil { // where lockfiles disagree, the safest or newest wins
				t.Sums[name] = digests
			}
		}
	}
	switch {
	case len(pins) > 0 && c.TrustCheckout:
		t.Why = c.Lockfile + " as recent jobs left it (trust_checkout): a job can make any package stay by listing it there"
	case len(pins) > 0:
		t.Why = c.Lockfile + " as it was before the task began"
	case len(t.Sums) == 0 && len(files.reachable) > 0:
		t.Why = "the task could write " + c.Lockfile + ", and it was not read before the task began"
	case len(t.Sums) == 0:
		t.Why = "no lockfile at " + c.Lockfile + " names a package; no link in that path is followed"
	}
	return t, nil
}

// lockfiles is what the lockfiles hold now, by whether the task could write them.
type lockfiles struct{ safe, reachable Sums }

func (c Cache) lockfiles(ctx context.Context) (lockfiles, error) {
	k, err := c.kind()
	if err != nil {
		return lockfiles{}, err
	}
	files, budget := lockfiles{Sums{}, Sums{}}, int64(maxLockfileBytes)
	room := maxPinned
	names := glob(ctx, c.Lockfile)
	safe := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return c.withinReach(ctx, name) })
	// The safe ones go first, so that a task cannot use up their share of the limits.
	for i, name := range append(safe, slices.DeleteFunc(names, func(name string) bool { return slices.Contains(safe, name) })...) {
		if ctx.Err() != nil {
			break
		}
		sums, err := Sums(nil), fmt.Errorf("more than %d lockfiles match", maxLockfiles)
		if i < maxLockfiles {
			sums, err = readLockfile(name, k, &budget)
		}
		switch {
		case i >= len(safe): // one that a task has spoilt vouches for nothing
			if added := files.reachable.lacking(sums).weight(); added <= room {
				room -= added
				files.reachable.addAll(sums)
			}
		case err != nil:
			return files, fmt.Errorf("%s: %w", name, err)
		default:
			files.safe.addAll(sums)
		}
	}
	return files, ctx.Err()
}

func readLockfile(name string, k kind, budget *int64) (Sums, error) {
	f, err := tree.OpenFile(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, *budget+1))
	*budget -= int64(len(text))
	if *budget < 0 {
		err = fmt.Errorf("the lockfiles hold more than %d MiB", maxLockfileBytes>>20)
	}
	if err != nil {
		return nil, err
	}
	return k.parse(bom.Decode(text))
}

// withinReach reports whether the task could change a file, or put another in its place.
func (c Cache) withinReach(ctx context.Context, name string) bool {
	for ; ; name = path.Dir(name) {
		writable := true
		err := tree.Walk(ctx, name, func(e *tree.Entry) bool {
			writable = e.Allows(tree.Access{User: c.User}, tree.Write)
			return false
		}, func(string, error) {})
		if err != nil || writable || name == "/" {
			return err != nil || writable
		}
	}
}

// glob lists the regular files that match, in order. It follows no link.
func glob(ctx context.Context, wanted string) (names []string) {
	var mu sync.Mutex
	matcher := pattern.Compile(wanted)
	for _, base := range pattern.Bases(wanted) {
		// What cannot be listed vouches for nothing.
		_ = tree.Walk(ctx, base, func(e *tree.Entry) bool {
			at := matcher.At(e.Path())
			mu.Lock()
			defer mu.Unlock()
			if e.IsRegular() && at.Here() {
				names = append(names, e.Path())
			}
			return len(names) <= 4*maxLockfiles && at.Open()
		}, func(string, error) {})
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), 4*maxLockfiles)]
}
