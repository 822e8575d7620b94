package needle

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/tree"
)

// Hit is an entry that holds a secret.
type Hit struct {
	Path string // not masked
	Name string // of the variable
}

// Search returns the entries at or below root that hold a secret: in content, a name, a link's
// target or an extended attribute. It passes over what it cannot read, which the scan for secrets
// reports. Several goroutines call choose, which may be nil.
func (s *Set) Search(ctx context.Context, root string, choose func(*tree.Entry) (read, descend bool)) (hits []Hit) {
	if s.Empty() {
		return nil
	}
	var mu sync.Mutex
	visit := func(e *tree.Entry) bool {
		read, descend := true, true
		if choose != nil {
			read, descend = choose(e)
		}
		if !read {
			return descend
		}
		names := s.inEntry(ctx, e)
		mu.Lock()
		defer mu.Unlock()
		for _, name := range names {
			hits = append(hits, Hit{e.Path(), name})
		}
		return descend
	}
	_ = tree.Walk(ctx, root, visit, func(string, error) {}) // the caller checks ctx
	slices.SortFunc(hits, func(a, b Hit) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Name, b.Name)) })
	return slices.Compact(hits)
}

func (s *Set) inEntry(ctx context.Context, e *tree.Entry) []string {
	labels := e.Name
	if e.IsLink() {
		target, _ := e.Readlink() // see Search
		labels += "\x00" + target
	}
	attributes, _ := e.Xattrs() // likewise
	for _, x := range attributes {
		labels += "\x00" + x.Name + "\x00" + x.Value
	}
	_, names := s.Mask([]byte(labels))
	if !e.IsRegular() {
		return names
	}
	f, err := e.Open()
	if err != nil {
		return names
	}
	defer f.Close()
	return append(names, s.InFile(ctx, f, e.Size)...)
}

// InFile returns the variables whose values a file holds. It also looks inside a gzip, zip or zstd
// file, and inside the entries of ccache and sccache.
func (s *Set) InFile(ctx context.Context, f io.ReaderAt, size int64) []string {
	if s.Empty() {
		return nil
	}
	s.index()
	r, _ := s.readers.Get().(*reader)
	if r == nil {
		r = &reader{set: s, window: make([]byte, 64<<10+s.longest)}
	}
	defer s.readers.Put(r)
	r.ctx, r.names = ctx, nil
	for from, to := nextData(f, 0, size); from < to; from, to = nextData(f, to, size) {
		r.read(io.NewSectionReader(f, from, to-from))
	}
	r.unpack(f, size)
	return r.names
}

// nextData skips a file's holes, which can be of any size. No variable's value has a NUL.
func nextData(f io.ReaderAt, offset, size int64) (from, to int64) {
	const worthAsking = 1 << 20
	file, isFile := f.(*os.File)
	if !isFile || size-offset < worthAsking {
		return offset, size
	}
	from, err := file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, size
	}
	if err == nil {
		to, err = file.Seek(from, unix.SEEK_HOLE)
	}
	if err != nil {
		return offset, size
	}
	return from, min(to, size)
}

// reader gathers what the streams of one file hold.
type reader struct {
	set     *Set
	ctx     context.Context
	window  []byte
	decoder *zstd.Decoder
	names   []string
}

func (r *reader) read(stream io.Reader) {
	for kept := 0; r.ctx.Err() == nil; kept = copy(r.window, r.window[len(r.window)-r.set.longest:]) {
		n, err := io.ReadFull(stream, r.window[kept:])
		_, names := r.set.Mask(r.window[:kept+n])
		for _, name := range names {
			if !slices.Contains(r.names, name) {
				r.names = append(r.names, name)
			}
		}
		if err != nil {
			return
		}
	}
}
