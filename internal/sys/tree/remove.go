package tree

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// A folder this far below the top of a removal is moved up to the top and dealt
// with in another pass, so that no tree is too deep to remove.
const hoistDepth = 256

// ErrGuarded marks an entry that was moved out of a guarded root.
var ErrGuarded = errors.New("it may be someone's data, moved here from a guarded folder")

// A Permit returns nil if what lies at an absolute path may be deleted or replaced, and
// otherwise why not. All that deletes in this package needs one; package scope issues them.
type Permit func(abs string) error

// Remove removes an absolute path and all below it, and returns the first failure. No name
// in the path but the last may be a link.
func Remove(ctx context.Context, may Permit, abs string) error {
	abs = path.Clean("/" + abs)
	if abs == "/" {
		return Failure{abs, unix.EINVAL}
	}
	if err := may(abs); err != nil {
		return Failure{abs, err}
	}
	d, name, err := reach(path.Dir(abs), abs)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return Failure{abs, err}
	}
	r := &remover{pool: newRemovalPool(ctx)}
	r.within(d, func() { r.entry(d, name, cursor{}, &removal{}) })
	r.fail(abs, r.wait())
	if len(r.failures) > 0 {
		return r.failures[0]
	}
	return nil
}

// RemoveEmpty removes the folder at an absolute path if it has no entries, and leaves anything else.
func RemoveEmpty(may Permit, abs string) {
	d, name, err := above(abs)
	if err != nil {
		return
	}
	defer d.close()
	if may(abs) == nil {
		_ = unlink(d, name, unix.AT_REMOVEDIR) // the kernel refuses whatever is to stay
	}
}

type remover struct {
	*pool
	guarded *Guarded // what must not be removed

	mu       sync.Mutex
	failures []Failure
}

// removal is the work on one doomed tree.
type removal struct {
	claim   func(Stat) string // under a shared root; see Scope.Claim
	top     *dir
	hoisted atomic.Bool
	failed  atomic.Bool
}

func (r *remover) fail(path string, err error) {
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failures = append(r.failures, Failure{path, err})
	}
}

func (r *remover) left(job *removal, path string, err error) {
	if err != nil && !errors.Is(err, unix.ENOENT) {
		job.failed.Store(true)
		r.fail(path, err)
	}
}

// entry removes one name. The kernel itself refuses to unlink a mount point.
func (r *remover) entry(d *dir, name string, at cursor, job *removal) {
	if at.protected() && !d.outside {
		return
	}
	if err := r.objection(d, name, job); err != nil {
		r.left(job, d.join(name), err)
		return
	}
	err := d.despiteLocks(name, func() error { return unlink(d, name, 0) })
	if err == nil {
		return
	}
	if s, lookErr := d.look(name); lookErr != nil {
		err = lookErr
	} else if s.IsDir() {
		err = r.folder(d, name, at, job)
	}
	r.left(job, d.join(name), err)
}

// objection says why an entry that the scope does not protect must stay all the same.
func (r *remover) objection(d *dir, name string, job *removal) error {
	if r.guarded == nil && job.claim == nil {
		return nil
	}
	s, err := d.look(name)
	switch {
	case err != nil:
		return nil //nolint:nilerr // the removal meets it too
	case r.guarded.Holds(s):
		return ErrGuarded
	case job.claim != nil && job.claim(s) != "":
		return errors.New(job.claim(s))
	}
	return nil
}

func (r *remover) folder(parent *dir, name string, at cursor, job *removal) error {
	d, relock, err := parent.force(name)
	if err != nil {
		if unlink(parent, name, unix.AT_REMOVEDIR) == nil { // it was empty
			return nil
		}
		return err
	}
	if job.top == nil {
		job.top = d
	} else if d.depth-job.top.depth >= hoistDepth {
		d.close()
		job.hoisted.Store(true)
		return rename(parent, name, job.top, tempName())
	}
	d.after = func() {
		if d == job.top {
			r.hoistedPasses(job)
		}
		if at.pinned() {
			relock()
			return
		}
		if err := unlink(parent, name, unix.AT_REMOVEDIR); err != nil {
			relock()
			// A folder that is left only for what is in it is not worth a line.
			if !errors.Is(err, unix.ENOTEMPTY) || !job.failed.Load() && !at.mayShelter() {
				r.left(job, d.path, err)
			}
		}
	}
	r.within(d, func() { r.empty(d, at, job) })
	return nil
}

func (r *remover) empty(d *dir, at cursor, job *removal) {
	names, err := d.names()
	r.left(job, d.path, err)
	r.each(d, len(names), func(i int) { r.entry(d, names[i], at.step(names[i]), job) })
}

// hoistedPasses removes what was moved up to the top, until nothing more is.
func (r *remover) hoistedPasses(job *removal) {
	for job.hoisted.Swap(false) && r.ctx.Err() == nil {
		again, err := job.top.openDir(".", unix.O_RDONLY)
		if err != nil {
			r.left(job, job.top.path, err)
			return
		}
		again.parent, again.depth = nil, 0
		names, err := again.names()
		r.left(job, again.path, err)
		pass := &removal{top: again, claim: job.claim}
		serial := &remover{pool: &pool{ctx: r.ctx}, guarded: r.guarded}
		serial.within(again, func() {
			for _, name := range names {
				if isTempName(name) {
					serial.entry(again, name, cursor{}, pass)
				}
			}
		})
		for _, failure := range serial.failures {
			r.left(job, failure.Path, failure.Err)
		}
		job.hoisted.Store(pass.hoisted.Load())
	}
}

// force opens a folder for listing and changing, whatever its mode and flags.
func (d *dir) force(name string) (opened *dir, relock func(), err error) {
	opened, err = d.openDir(name, unix.O_RDONLY)
	if !errors.Is(err, unix.EACCES) {
		if err != nil {
			return nil, nil, err
		}
		return opened, opened.unlock(), nil
	}
	opened, err = d.openDir(name, unix.O_PATH)
	if err != nil {
		return nil, nil, err
	}
	relock = opened.unlock()
	fd, err := openAt(opened.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	opened.close()
	if err != nil {
		return nil, nil, err
	}
	opened.fd = fd
	return opened, relock, nil
}

func unlink(d *dir, name string, flags int) error {
	return step.Do(func() error { return unix.Unlinkat(d.fd, name, flags) })
}

func rename(from *dir, old string, to *dir, name string) error {
	return step.Do(func() error { return unix.Renameat(from.fd, old, to.fd, name) })
}

const tempPrefix = ".scrub-"

// tempName is residue like any other if scrub is killed before it is renamed.
func tempName() string { return tempPrefix + rand.Text() }

func isTempName(name string) bool {
	return len(name) == len(tempPrefix)+26 && name[:len(tempPrefix)] == tempPrefix
}
