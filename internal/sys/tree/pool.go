package tree

import (
	"context"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Work is shared out only near the top of a tree. Below forkDepth a worker
	// closes the folders above it and finds its way back through "..", so the
	// open handles are bounded however deep the tree is.
	forkDepth = 10
	maxDepth  = 1024
	batch     = 64 // entries of one folder that a worker takes at a time
)

// pool runs one parallel walk. No worker ever waits for another: what must
// follow a folder's contents is run by whoever finishes last.
type pool struct {
	ctx   context.Context
	began time.Time
	slots chan struct{}
	busy  sync.WaitGroup
}

func newPool(ctx context.Context) *pool {
	return poolOf(ctx, min(max(2*runtime.GOMAXPROCS(0), 4), 32))
}

// newRemovalPool is wide on any machine: freeing a file's blocks may wait for
// the disk, which takes many such requests at once.
func newRemovalPool(ctx context.Context) *pool { return poolOf(ctx, 64) }

func poolOf(ctx context.Context, workers int) *pool {
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		workers = int(min(uint64(workers), files.Cur/32))
	}
	return &pool{ctx: ctx, began: time.Now(), slots: make(chan struct{}, workers)}
}

// fork runs work on an idle worker, or here and now if there is none.
func (p *pool) fork(work func()) {
	select {
	case p.slots <- struct{}{}:
		p.busy.Go(func() { work(); <-p.slots })
	default:
		work()
	}
}

func (p *pool) wait() error {
	p.busy.Wait()
	return p.ctx.Err()
}

// within runs body in d, which it owns from then on, and closes d when
// everything that body started is done.
func (p *pool) within(d *dir, body func()) {
	d.refs.Store(1)
	run := func() { body(); d.release() }
	if d.parent == nil {
		run()
		return
	}
	d.parent.refs.Add(1)
	switch far := d.parent.parent; {
	case d.depth <= forkDepth:
		p.fork(run)
	case far.depth > forkDepth:
		far.close()
		run()
		far.reopen(d.parent)
	default:
		run()
	}
}

// each calls work for 0 to n-1, and keeps d open until the last has returned.
func (p *pool) each(d *dir, n int, work func(i int)) {
	for from := 0; from < n && p.ctx.Err() == nil; from += batch {
		run := func() {
			for i := from; i < min(from+batch, n); i++ {
				work(i)
			}
		}
		if from+batch >= n || d.depth > forkDepth {
			run()
			continue
		}
		d.refs.Add(1)
		p.fork(func() { run(); d.release() })
	}
}

func (d *dir) release() {
	for ; d != nil && d.refs.Add(-1) == 0; d = d.parent {
		if d.after != nil {
			d.after()
		}
		d.close()
	}
}

// reopen finds d again from its child. If the child has been moved, d stays
// closed, and whatever is tried in it fails.
func (d *dir) reopen(child *dir) {
	fd, s, err := child.openEntry("..", unix.O_RDONLY|unix.O_DIRECTORY)
	if err == nil && s.Ino != d.stat.Ino {
		unix.Close(fd)
		fd = -1
	}
	d.fd = fd
}

// descend opens a folder for listing, within the limit on depth.
func (d *dir) descend(name string) (*dir, error) {
	if d.depth >= maxDepth {
		return nil, ErrTooDeep
	}
	return d.openDir(name, unix.O_RDONLY)
}
