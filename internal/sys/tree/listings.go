package tree

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Listing is what a search needs of a folder for as long as it keeps its stamp:
// the names of its folders, and of its notable files.
type Listing struct {
	Stamp Stamp
	Names []string
}

// Listings lets a search pass over the other files of folders that have not
// changed. It then misses a change to such a file itself.
type Listings struct {
	Known map[string]Listing // by path; nil to list every folder, and learn

	mu      sync.Mutex
	learned map[string]Listing
	sizes   map[string]int // the entries in each branch
}

// Walk is the package's Walk, with the shortcuts. notable says which files to
// visit even in a folder that has not changed.
func (l *Listings) Walk(ctx context.Context, abs string, visit, notable func(*Entry) bool, fail func(string, error)) error {
	return walk{visit: visit, fail: fail, listings: l, notable: notable}.from(ctx, abs)
}

func (l *Listings) known(path string, s Stat) (names []string, ok bool) {
	if l == nil {
		return nil, false
	}
	listing, ok := l.Known[path]
	return listing.Names, ok && listing.Stamp == s.stamp()
}

func (l *Listings) learning() bool { return l != nil && l.Known == nil }

// learnFolder starts the listing of a folder, if its stamp can vouch for one.
func (l *Listings) learnFolder(d *dir, entries int, vouches bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.learned == nil {
		l.learned, l.sizes = map[string]Listing{}, map[string]int{}
	}
	if branch := branchOf(d.path); branch != "" && vouches {
		l.sizes[branch] += entries
		l.learned[d.path] = Listing{Stamp: d.stat.stamp()}
	}
}

func (l *Listings) learnName(d *dir, name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if listing, ok := l.learned[d.path]; ok {
		listing.Names = append(listing.Names, name)
		l.learned[d.path] = listing
	}
}

// branchOf returns the folder two below "/" that a path lies in, such as /usr/lib, or "".
func branchOf(path string) string {
	names := strings.SplitN(path, "/", 4)
	if len(names) < 3 {
		return ""
	}
	return strings.Join(names[:3], "/")
}

// Learned returns listings for a later search, and the branches that they lie in.
// It leaves out the smallest branches, as many as hold up to budget entries, since
// those are cheap to search in full.
func (l *Listings) Learned(budget int) (listings map[string]Listing, branches []string) {
	branches = slices.SortedFunc(maps.Keys(l.sizes), func(a, b string) int { return cmp.Or(l.sizes[a]-l.sizes[b], cmp.Compare(a, b)) })
	for len(branches) > 0 && l.sizes[branches[0]] <= budget {
		budget -= l.sizes[branches[0]]
		branches = branches[1:]
	}
	slices.Sort(branches)
	listings = map[string]Listing{}
	for path, listing := range l.learned {
		if _, large := slices.BinarySearch(branches, branchOf(path)); large {
			listings[path] = listing
		}
	}
	return listings, branches
}
