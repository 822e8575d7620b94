package tree

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Promotion says what outlives a layer.
type Promotion struct {
	Globs []string // absolute; a match covers all below it
	Skip  []string // absolute paths that are never written
	// Since is when the layer was made, by the disk's clock. What has changed below it
	// since then is another task's work, and is not deleted. With 0, nothing is.
	Since int64
}

var errInTheWay = errors.New("the baseline has something other than a folder here")

// Promote makes the lower folder what the task left it as, wherever a glob matches, and
// returns what it could not. The layer is spent afterwards.
//
// A renamed folder still reads from its old place in the lower one. So all is staged
// beside its name before any name changes, and deletions come last.
func Promote(ctx context.Context, l Layer, how Promotion) []Failure {
	s, err := l.open()
	defer s.close()
	if err != nil {
		return []Failure{{l.Path, err}}
	}
	if s.lower == nil {
		return nil
	}
	p := &promoter{undoer: undoer{remover: remover{pool: &pool{ctx: ctx}}}, Promotion: how, tops: s, oldLinked: map[proc.File]bool{}}
	p.folder(s, &landing{d: s.lower}, pattern.Compile(how.Globs...).At(l.Path))
	for _, step := range slices.Concat(p.renames, p.deletions, p.tidying) {
		step()
	}
	return p.failures
}

type promoter struct {
	undoer
	Promotion
	tops                        stack
	renames, deletions, tidying []func()
	oldLinked                   map[proc.File]bool // see noteAge
}

// landing is a folder below the layer, in which entries are put.
type landing struct {
	d      *dir     // nil until it is needed, for a new folder above a match
	parent *landing // of such a folder
	like   Stat
	name   string
	unseen bool // it lies in a tree that is being staged
	timed  bool // its time will be put back
}

// later adds a step that works in the folder of a path, in one part of the layer.
func (p *promoter) later(steps *[]func(), top *dir, abs string, work func(*dir) error) {
	*steps = append(*steps, func() {
		d, err := p.parentIn(top, abs)
		if err == nil {
			defer d.close()
			err = work(d)
		}
		p.fail(abs, err)
	})
}

func (p *promoter) parentIn(top *dir, abs string) (*dir, error) {
	d, err := top.openDir(".", unix.O_PATH)
	if err != nil {
		return nil, err
	}
	return d.follow(pattern.Names(path.Dir(abs))[len(pattern.Names(top.path)):], false)
}

// open returns a landing's folder, and makes it if need be. One that the globs do not
// cover keeps its time, which would carry a message.
func (p *promoter) open(to *landing, covered bool) (d *dir, err error) {
	if to.d == nil {
		if to.d, err = p.makeCarrier(to); err != nil {
			return nil, err
		}
	}
	if was := to.d.stat.Mtime; !covered && !to.timed {
		to.timed = true
		p.later(&p.tidying, p.tops.lower, to.d.path+"/-", func(d *dir) error {
			_ = unix.UtimesNanoAt(unix.AT_FDCWD, procPath(d.fd, ""), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: was.Sec, Nsec: int64(was.Nsec)}}, 0) // only its owner may
			return nil
		})
	}
	return to.d, nil
}

func (p *promoter) makeCarrier(to *landing) (*dir, error) {
	parent, err := p.open(to.parent, false)
	if err != nil {
		return nil, err
	}
	if err := unix.Mkdirat(parent.fd, to.name, 0o700); err != nil {
		return nil, errors.Join(errInTheWay, err)
	}
	d, err := parent.openDir(to.name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return d, setAttributes(d.fd, nil, &Node{Mode: unix.S_IFDIR | PlainFolderMode(to.like.Mode) | d.stat.Mode&unix.S_ISGID, UID: to.like.UID, GID: to.like.GID})
}

func (p *promoter) folder(s stack, to *landing, at pattern.State) {
	names, err := s.names()
	p.fail(s.merged.path, errors.Join(err, p.ctx.Err()))
	for _, name := range names {
		next, abs := at.Step(name), s.merged.join(name)
		if (next.Covered() || next.Open()) && !isTempName(name) && !slices.Contains(p.Skip, abs) && p.ctx.Err() == nil {
			if err := p.promote(s, to, name, at, next); !errors.Is(err, ErrMounted) {
				p.fail(abs, err)
			}
		}
	}
}

func (p *promoter) promote(s stack, to *landing, name string, around, at pattern.State) error {
	now, was, err := s.look(name)
	abs := s.merged.join(name)
	switch {
	case err != nil:
		return err
	case now.IsDir() && (was.IsDir() || !at.Covered()):
		return p.enter(s, to, name, at, was.IsDir())
	case !at.Covered() || now.stamp() == was.stamp():
		return nil
	}
	into, err := p.open(to, around.Covered())
	if err != nil {
		return err
	}
	if now.Mode == 0 || now.isEndpoint() {
		p.later(&p.deletions, p.tops.lower, abs, func(d *dir) error { return p.deleteOld(d, name) })
		return nil
	}
	staged := name
	if !to.unseen {
		staged = tempName()
		p.later(&p.renames, p.tops.lower, abs, func(d *dir) error { return p.putInPlace(d, staged, name) })
	}
	if now.IsDir() {
		return p.stageFolder(s, name, into, staged, at)
	}
	return p.stageFile(s.merged, name, now, into, staged)
}

// enter deals with a folder that stays where it is, or that only leads to matches.
func (p *promoter) enter(s stack, to *landing, name string, at pattern.State, wasFolder bool) error {
	below, err := s.descend(name, wasFolder)
	if err != nil {
		return err
	}
	defer below.close()
	inner := &landing{d: below.lower, parent: to, like: below.merged.stat, name: name}
	p.folder(below, inner, at)
	if !wasFolder && inner.d != nil {
		inner.d.close()
	}
	if at.Covered() {
		return copyAttributes(below.merged, below.lower)
	}
	return nil
}

func (p *promoter) stageFolder(s stack, name string, into *dir, staged string, at pattern.State) error {
	below, err := s.descend(name, false)
	if err != nil {
		return err
	}
	defer below.close()
	if err := unix.Mkdirat(into.fd, staged, 0o700); err != nil {
		return err
	}
	made, err := into.openDir(staged, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer made.close()
	p.folder(below, &landing{d: made, unseen: true}, at)
	return copyAttributes(below.merged, made)
}

func copyAttributes(from, to *dir) error {
	want := &Node{}
	want.describe(from.stat)
	if err := want.readOpen(from.fd); err != nil {
		return err
	}
	if why, err := openAttributes(to.fd, want); why == "" && err == nil && ownership(to.stat, want) == "" {
		return nil
	}
	return finishFolder(to, want)
}

// stageFile takes over the upper folder's own file where it can, which needs no room.
func (p *promoter) stageFile(merged *dir, name string, now Stat, into *dir, staged string) error {
	if now.IsRegular() && p.linkFromUpper(merged.join(name), into, staged) {
		return nil
	}
	want, err := readNode(p.ctx, merged, name, now, true)
	if err != nil {
		return err
	}
	p.store = liveFile{p.ctx, merged, name, want.Size}
	fd, err := p.build(into, staged, want)
	if fd >= 0 {
		unix.Close(fd)
	}
	return err
}

func (p *promoter) linkFromUpper(abs string, into *dir, staged string) bool {
	upper, err := p.parentIn(p.tops.upper, abs)
	if err != nil {
		return false
	}
	defer upper.close()
	name := path.Base(abs)
	if s, err := upper.look(name); err != nil || !s.IsRegular() || s.Links > 1 || unix.Linkat(upper.fd, name, into.fd, staged, 0) != nil {
		return false
	}
	all, _ := xattrsOf(into.fd, staged) // one that stays means nothing in a lower folder
	for _, x := range slices.DeleteFunc(all, func(x Xattr) bool { return !isOverlays(x) }) {
		_ = unix.Lremovexattr(procPath(into.fd, staged), x.Name)
	}
	p.later(&p.tidying, p.tops.upper, abs, func(d *dir) error { return unlink(d, name, 0) })
	return true
}

func (p *promoter) putInPlace(d *dir, staged, name string) error {
	now, err := d.look(staged)
	if err != nil {
		return unlessAbsent(err) // staging it failed, and said so
	}
	if was, err := d.look(name); err == nil {
		p.noteAge(was)
		if now.IsDir() != was.IsDir() {
			_ = p.deleteOld(d, name) // if it stays, the rename says so
		}
	}
	if err = rename(d, staged, d, name); err != nil {
		serial := &remover{pool: p.pool}
		if own, err := d.openDir(".", unix.O_PATH); err == nil {
			own.parent, own.depth = nil, 0
			serial.within(own, func() { serial.entry(own, staged, cursor{}, &removal{}) })
		}
	}
	return err
}

// noteAge is for an entry that is about to lose a name. That renews the ctime under its
// other names, where it would then pass for another task's work.
func (p *promoter) noteAge(s Stat) {
	if !s.IsDir() && s.Links > 1 && p.isOld(s) {
		p.oldLinked[proc.File{Disk: s.Disk, Ino: s.Ino}] = true
	}
}

func (p *promoter) isOld(s Stat) bool {
	return s.Ctime < p.Since || p.oldLinked[proc.File{Disk: s.Disk, Ino: s.Ino}]
}

// deleteOld removes as much of a tree as was there before the layer was made.
func (p *promoter) deleteOld(d *dir, name string) error {
	s, err := d.look(name)
	switch {
	case err != nil || slices.Contains(p.Skip, d.join(name)):
		return unlessAbsent(err)
	case !s.IsDir() && p.isOld(s):
		p.noteAge(s)
		return unlink(d, name, 0)
	case !s.IsDir():
		return nil
	}
	below, err := d.descend(name)
	if err != nil {
		return err
	}
	defer below.close()
	names, err := below.names()
	for _, name := range names {
		err = errors.Join(err, p.deleteOld(below, name))
	}
	if p.isOld(s) {
		_ = unlink(d, name, unix.AT_REMOVEDIR) // it stays for what is newer
	}
	return err
}

// liveFile is a Store of one file, as it is now.
type liveFile struct {
	ctx  context.Context
	d    *dir
	name string
	size int64
}

func (f liveFile) Open(Digest) (io.ReadCloser, error) {
	fd, _, err := f.d.openRegular(f.name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	r, w := io.Pipe()
	go func() {
		defer unix.Close(fd)
		w.CloseWithError(writeStream(f.ctx, w, fd, f.size))
	}()
	return r, nil
}

// Mirror gives one open folder the owner, mode, attributes and time of another, as far
// as this process may.
func Mirror(from, to int) error {
	s, err := statAt(from, "")
	if err != nil {
		return err
	}
	want := &Node{}
	want.describe(s)
	if err := want.readOpen(from); err != nil {
		return err
	}
	have, err := xattrsOf(to, "")
	if err := errors.Join(err, setAttributes(to, have, want)); err != nil && !errors.Is(err, errOwner) {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, procPath(to, ""), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: want.MtimeSec, Nsec: int64(want.MtimeNsec)}}, 0)
}
