package cache

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/tree"
)

// Plan says what must happen to a cache.
type Plan struct {
	Doomed  []Doomed          // in order, so a folder comes before what is in it
	Rebuild map[string][]byte // files to write afterwards, by absolute path
	// Odd gives the usual permissions of each entry that stays and has others, or an ACL.
	Odd     map[string]uint32
	Matched int // files and trees that stay
	Hashed  int // of those, how many the memo did not know
}

// Doomed is a file or a tree that must go.
type Doomed struct {
	Path, Why    string
	Tampered     bool   // a lockfile names it, but not as it is
	Within       string // the doomed folder that it is in, if any
	Files, Bytes int64
}

const (
	whyUnlisted = "no trusted lockfile covers it"
	maxDerived  = 16 << 20
)

type examination struct {
	Cache
	layout
	ctx     context.Context
	sums    Sums
	memo    *Memo
	folders map[string]bool // those above an item

	mu      sync.Mutex
	doomed  map[string]Doomed // like all below, by relative path
	odd     map[string]uint32
	entered []string
	found   []string
	present map[string][]byte // derived files
	matched []match
	hashed  int
}

// Examine compares the cache with the sums. It changes nothing but the memo.
func (c Cache) Examine(ctx context.Context, sums Sums, memo *Memo) (*Plan, error) {
	k, err := c.kind()
	if err != nil {
		return nil, err
	}
	x := &examination{
		Cache: c, layout: k.layout(c.Path, sums), ctx: ctx, sums: sums, memo: memo,
		folders: map[string]bool{".": true}, doomed: map[string]Doomed{}, odd: map[string]uint32{}, present: map[string][]byte{},
	}
	if x.general == nil {
		x.general = func(rel string) string { return rel }
	}
	for rel := range x.items {
		markAbove(x.folders, rel)
	}
	err = tree.Walk(ctx, c.Path, x.visit, func(abs string, err error) { x.doom(x.relative(abs), err.Error(), false) })
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		if _, err := os.Lstat(c.Path); err == nil {
			return nil, errors.New("a folder above it is a link, which scrub does not follow; name the real path")
		}
		return &Plan{}, nil
	} else if err != nil {
		return nil, err
	}
	var workers errgroup.Group
	workers.SetLimit(min(4, runtime.GOMAXPROCS(0)))
	for _, rel := range x.found {
		workers.Go(func() error { x.verify(rel); return ctx.Err() })
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	return x.plan(), ctx.Err()
}

func markAbove(folders map[string]bool, rel string) {
	for dir := path.Dir(rel); !folders[dir]; dir = path.Dir(dir) {
		folders[dir] = true
	}
}

func (x *examination) relative(abs string) string {
	return cmp.Or(strings.TrimPrefix(abs[len(x.Path):], "/"), ".")
}

func (x *examination) doom(rel, why string, tampered bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.doomed[rel] = Doomed{Path: path.Join(x.Path, rel), Why: why, Tampered: tampered}
}

// visit enters only the folders that lead to an item.
func (x *examination) visit(e *tree.Entry) (descend bool) {
	rel := x.relative(e.Path())
	it, listed := x.items[x.general(rel)]
	var err error
	var content []byte
	switch {
	case listed && it.derived():
		if _, err = x.check(e, false); err == nil {
			content, err = readSmall(e)
		}
	case listed:
	case !x.folders[x.general(rel)] || !e.IsDir():
		err = errors.New(whyUnlisted)
	case e.Mode&0o200 == 0:
		err = errors.New("its mode would stop the next download")
	default:
		_, err = x.check(e, false)
	}
	if err != nil {
		x.doom(rel, err.Error(), false)
		return false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case !listed:
		x.entered = append(x.entered, rel)
	case it.derived():
		x.present[rel] = content
	default:
		x.found = append(x.found, rel)
	}
	return !listed
}

func readSmall(e *tree.Entry) ([]byte, error) {
	f, err := e.Open()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxDerived))
}

func (x *examination) plan() *Plan {
	p := &Plan{Rebuild: map[string][]byte{}, Odd: map[string]uint32{}, Matched: len(x.matched), Hashed: x.hashed}
	slices.SortFunc(x.matched, func(a, b match) int { return cmp.Compare(a.rel, b.rel) })
	needed := map[string]bool{".": true}
	for _, m := range x.matched {
		markAbove(needed, m.rel)
	}
	var derived map[string][]byte
	if x.derive != nil {
		derived = x.derive(x.matched, x.present)
	}
	for rel, content := range derived {
		markAbove(needed, rel)
		if !bytes.Equal(content, x.present[rel]) {
			p.Rebuild[path.Join(x.Path, rel)] = content
		}
	}
	for rel, content := range x.present {
		if want, ok := derived[rel]; !ok || !bytes.Equal(content, want) {
			x.doom(rel, "no lockfile covers an index; it is rebuilt from the packages that match", false)
		}
	}
	for _, rel := range x.entered {
		if _, already := x.doomed[rel]; !needed[rel] && !already {
			x.doom(rel, whyUnlisted, false)
		}
	}
	for _, rel := range slices.Sorted(maps.Keys(x.doomed)) {
		d := x.doomed[rel]
		for dir := path.Dir(rel); dir != "."; dir = path.Dir(dir) {
			d.Within = cmp.Or(x.doomed[dir].Path, d.Within)
		}
		if d.Within == "" || d.Tampered {
			p.Doomed = append(p.Doomed, measure(x.ctx, d))
		}
	}
	for rel, permissions := range x.odd {
		if !x.goes(rel) {
			p.Odd[path.Join(x.Path, rel)] = permissions
		}
	}
	return p
}

// goes reports whether an entry is doomed, or lies in a folder that is.
func (x *examination) goes(rel string) bool {
	for ; ; rel = path.Dir(rel) {
		if _, doomed := x.doomed[rel]; doomed || rel == "." {
			return doomed
		}
	}
}

// measure counts what can be seen of a doomed tree.
func measure(ctx context.Context, d Doomed) Doomed {
	var mu sync.Mutex
	_ = tree.Walk(ctx, d.Path, func(e *tree.Entry) bool { // it is doomed whatever the count
		mu.Lock()
		defer mu.Unlock()
		if !e.IsDir() {
			d.Files, d.Bytes = d.Files+1, d.Bytes+e.Size
		}
		return true
	}, func(string, error) {})
	return d
}
