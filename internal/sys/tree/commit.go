package tree

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/step"
)

// Commit says what outlives a layer.
type Commit struct {
	Globs []string // absolute; a match covers all below it
	Skip  []string // absolute paths that are never written
	Spare []string // and those at and below which nothing is deleted
	May   Permit

	// Since is when the layer was made, by the disk's clock. What has changed below it
	// since then is another's work, and is not deleted. With 0, nothing is.
	Since int64
	// Linked gives the inode of each file that the upper folder started with a hard link to.
	Linked map[string]uint64
	// SetAside, if set, is given a file that would otherwise be lost because two writers have
	// met at its name, or may have. If it fails, the name is left as it is.
	SetAside func(abs string, file *os.File, met bool) error
	// HasWriter goes with Linked, and reports whether a file is open for writing.
	HasWriter func(*os.File) bool
	// Temp is the name under which a folder is made, and a file is copied where it cannot be renamed.
	Temp string
}

var errInTheWay = errors.New("the baseline has something other than a folder here")

// Apply makes a lower folder what the task left it as, wherever a glob matches, and returns
// what it could not. The layer must have had CopyUp, and is not mounted. Apply reads nothing
// but the upper folder and leaves what it has not moved, so it can be repeated after a crash.
// What it has kept is on the disk when it returns.
func (how Commit) Apply(ctx context.Context, upper, lower string) []Failure {
	c := &committer{undoer: undoer{remover: remover{pool: &pool{ctx: ctx}}}, Commit: how, oldLinked: map[proc.File]bool{}, copied: map[uint64]string{}}
	from, err := openTop(upper, lower)
	if err != nil {
		return []Failure{{lower, err}}
	}
	defer from.close()
	to, err := openTop(lower, lower)
	if err != nil {
		return []Failure{{lower, err}}
	}
	defer to.close()
	c.sync = syncer{upper: from, lower: to}
	c.folder(from, &landing{d: to}, pattern.Compile(how.Globs...).At(lower), false)
	c.fail(lower, c.sync.finish())
	return c.failures
}

// openTop opens a folder for listing, under the name that a view has for it.
func openTop(abs, shown string) (*dir, error) {
	parent, name, err := above(abs)
	if err != nil {
		return nil, err
	}
	defer parent.close()
	d, _, err := parent.force(name)
	if err == nil {
		d.path, d.parent, d.depth = shown, nil, 0
	}
	return d, err
}

type committer struct {
	undoer
	Commit
	sync      syncer
	oldLinked map[proc.File]bool // see noteAge
	copied    map[uint64]string  // where each upper file that has further names has been copied to
}

// landing is a folder of the machine's, in which entries are put.
type landing struct {
	d       *dir     // nil until it is needed, for a new folder
	parent  *landing // of such a folder
	like    Stat
	name    string
	changed bool
}

// open returns a landing's folder for a change, and makes it if need be. A new one gets its
// name last, so that a crash leaves none with scrub's owner or mode.
func (c *committer) open(to *landing) (*dir, error) {
	to.changed = true
	if to.d != nil {
		return to.d, nil
	}
	parent, err := c.open(to.parent)
	if err != nil {
		return nil, err
	}
	if _, err := parent.look(to.name); err == nil {
		return nil, errInTheWay
	}
	c.clearTemp(parent)
	if err := step.Do(func() error { return unix.Mkdirat(parent.fd, c.Temp, 0o700) }); err != nil {
		return nil, err
	}
	made, err := parent.descend(c.Temp)
	if err != nil {
		c.clearTemp(parent)
		return nil, err
	}
	mode := unix.S_IFDIR | PlainFolderMode(to.like.Mode) | made.stat.Mode&unix.S_ISGID
	err = setAttributes(made.fd, nil, &Node{Mode: mode, UID: to.like.UID, GID: to.like.GID})
	if err == nil {
		err = rename(parent, c.Temp, parent, to.name)
	}
	if err != nil {
		made.close()
		c.clearTemp(parent)
		return nil, err
	}
	made.path, to.d = parent.join(to.name), made
	return made, nil
}

// clearTemp removes what a failure or a crash has left under that name, if anything.
func (c *committer) clearTemp(d *dir) {
	if err := unix.Unlinkat(d.fd, c.Temp, 0); errors.Is(err, unix.EISDIR) {
		_ = unix.Unlinkat(d.fd, c.Temp, unix.AT_REMOVEDIR) // its next use says so
	}
}

// folder commits the entries of an upper folder. If that is whole, the task saw no others.
func (c *committer) folder(upper *dir, to *landing, at pattern.State, whole bool) {
	names, err := upper.names()
	if err != nil {
		c.fail(upper.path, err)
		return
	}
	if whole && to.d != nil {
		old, err := to.d.names()
		c.fail(upper.path, err)
		for _, name := range old {
			if _, seen := slices.BinarySearch(names, name); !seen {
				c.fail(upper.join(name), c.delete(to, name, at.Step(name)))
			}
		}
	}
	for _, name := range names {
		next, abs := at.Step(name), upper.join(name)
		if err := c.ctx.Err(); err != nil {
			c.fail(abs, err)
			return
		}
		if (next.Covered() || next.Open()) && !slices.Contains(c.Skip, abs) {
			c.fail(abs, c.commit(upper, to, name, next, whole))
		}
	}
	if !to.changed || to.d == nil {
		return
	}
	if !at.Covered() { // its time would carry a message
		_ = setTime(to.d.fd, ".", to.d.stat.Mtime) // only its owner may
	}
	c.fail(upper.path, c.sync.one(to.d.fd))
}

func (c *committer) commit(upper *dir, to *landing, name string, at pattern.State, whole bool) error {
	now, err := upper.look(name)
	if err != nil {
		return err
	}
	var was Stat
	if to.d != nil {
		was, err = to.d.look(name)
		if errors.Is(err, ErrMounted) {
			return nil
		} else if unlessAbsent(err) != nil {
			return err
		}
	}
	whiteout := now.Mode&unix.S_IFMT == unix.S_IFCHR && now.Device == 0
	switch {
	case now.IsDir():
		return c.enter(upper, to, name, was, at, whole)
	case whiteout, !at.Covered():
		return c.delete(to, name, at)
	case sameInode(now, was) && now.Mtime.nanoseconds() >= c.Since: // it was written through its link
		return c.sync.file(upper, name, now)
	case now.isEndpoint() || sameInode(now, was):
		return nil
	case c.Linked[upper.join(name)] == now.Ino:
		return c.orphan(upper, name, now)
	}
	return c.place(upper, to, name, now, was, at)
}

func (c *committer) enter(upper *dir, to *landing, name string, was Stat, at pattern.State, whole bool) error {
	if upper.depth >= maxDepth {
		return ErrTooDeep
	}
	from, relock, err := upper.force(name)
	if err != nil {
		return err
	}
	defer from.close()
	defer relock()
	inner := &landing{parent: to, like: from.stat, name: name}
	defer func() {
		if inner.d != nil {
			inner.d.close()
		}
	}()
	relockLower := func() {}
	if was.IsDir() {
		inner.d, relockLower, err = to.d.force(name)
		if err != nil {
			return err
		}
	} else if at.Covered() {
		if err := c.vacate(to, name, was); err != nil {
			return err
		}
		if _, err := c.open(inner); err != nil {
			return err
		}
	}
	c.folder(from, inner, at, whole || !showsLower(from))
	relockLower()
	if !at.Covered() {
		return nil
	}
	return copyAttributes(from, inner.d)
}

func copyAttributes(from, to *dir) error {
	want := &Node{}
	want.describe(from.stat)
	if err := want.readOpen(from.fd); err != nil {
		return err
	}
	rare := *want.rare()
	rare.Xattrs = slices.DeleteFunc(slices.Clone(rare.Xattrs), isOverlays)
	want.Rare = &rare
	now, err := statAt(to.fd, "")
	if err != nil {
		return err
	}
	if why, err := openAttributes(to.fd, want); why == "" && err == nil && ownership(now, want) == "" {
		return nil
	}
	return finishFolder(to, want)
}

// orphan deals with a linked file whose name another has since deleted or replaced. That
// stands, but what was written to the file meanwhile is not thrown away with its last name.
func (c *committer) orphan(upper *dir, name string, now Stat) error {
	if now.Mtime.nanoseconds() >= c.Since && now.Links == 1 {
		return c.setAside(upper, name)
	}
	return nil
}

func (c *committer) setAside(d *dir, name string) error {
	f, err := d.openFile(name)
	if err != nil {
		return err
	}
	defer f.Close()
	return step.Do(func() error { return c.SetAside(d.join(name), f, true) })
}

func (d *dir) openFile(name string) (*os.File, error) {
	fd, _, err := d.openRegular(name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), d.join(name)), nil
}

// rescueLinked is for a linked file that the task has deleted or replaced, and that is about to
// lose its last name. Until now the machine has still had it, so a write may be another's.
func (c *committer) rescueLinked(d *dir, name string, s Stat) error {
	if c.Linked[d.join(name)] != s.Ino || s.Links > 1 || !s.IsRegular() {
		return nil
	}
	f, err := d.openFile(name)
	if err != nil {
		return err
	}
	defer f.Close()
	written := s.Mtime.nanoseconds() >= c.Since
	// The task's unlinking has moved the ctime past each write that came before.
	met := written && s.Mtime.nanoseconds() >= s.Ctime || c.HasWriter(f)
	if !written && !met {
		return nil
	}
	return step.Do(func() error { return c.SetAside(d.join(name), f, met) })
}

// mayReplace asks the permit, and first saves a file that another has written meanwhile.
func (c *committer) mayReplace(d *dir, name string, was Stat) error {
	if err := c.May(d.join(name)); err != nil {
		return err
	}
	if c.SetAside != nil && was.IsRegular() && !c.isOld(d.join(name), was) {
		return c.setAside(d, name)
	}
	c.noteAge(d.join(name), was)
	return c.rescueLinked(d, name, was)
}

// vacate removes what is no folder from a name at which the task has made one.
func (c *committer) vacate(to *landing, name string, was Stat) error {
	if was.Mode == 0 {
		return nil
	}
	if err := c.mayReplace(to.d, name, was); err != nil {
		return err
	}
	to.changed = true
	return unlink(to.d, name, 0)
}

// place moves a file to the machine, which needs no room, or else copies it.
func (c *committer) place(upper *dir, to *landing, name string, now, was Stat, at pattern.State) error {
	abs := upper.join(name)
	alike := was.Mode == now.Mode && was.Size == now.Size && was.Mtime == now.Mtime
	if alike && was.Mount != now.Mount && !c.isOld(abs, was) { // it was copied before a crash
		c.noteCopy(now, abs)
		return c.sync.file(to.d, name, was)
	}
	if err := c.sync.file(upper, name, now); err != nil {
		return err
	}
	into, err := c.open(to)
	switch {
	case err != nil:
	case was.IsDir():
		err = cmp.Or(c.May(abs), c.delete(to, name, at)) // if it stays, the rename says so
	default:
		err = c.mayReplace(into, name, was)
	}
	if err != nil {
		return err
	}
	all, _ := xattrsOf(upper.fd, name) // one that stays means nothing in a lower folder
	for _, x := range all {
		if isOverlays(x) {
			_ = unix.Lremovexattr(procPath(upper.fd, name), x.Name)
		}
	}
	if err := rename(upper, name, into, name); !errors.Is(err, unix.EXDEV) {
		return err
	}
	c.clearTemp(into)
	err = c.copy(upper, name, now, into)
	if err == nil {
		err = rename(into, c.Temp, into, name)
	}
	if err != nil {
		c.clearTemp(into)
		return err
	}
	c.noteCopy(now, abs)
	return nil
}

func (c *committer) noteCopy(of Stat, abs string) {
	if of.Links > 1 {
		c.copied[of.Ino] = abs
	}
}

// copy makes Temp a copy of an upper file, or a further name of the copy that it has.
func (c *committer) copy(upper *dir, name string, now Stat, into *dir) error {
	if first, ok := c.copied[now.Ino]; ok {
		d, firstName, err := above(first)
		if err != nil {
			return err
		}
		defer d.close()
		return step.Do(func() error { return unix.Linkat(d.fd, firstName, into.fd, c.Temp, 0) })
	}
	want, err := readNode(c.ctx, upper, name, now, true)
	if err != nil {
		return err
	}
	c.store = liveFile{c.ctx, upper, name, want.Size}
	fd, err := c.build(into, c.Temp, want)
	if fd >= 0 {
		defer unix.Close(fd)
	}
	if err != nil || !want.IsRegular() {
		return err
	}
	return c.sync.one(fd)
}

// noteAge is for an entry that is about to lose a name. That renews the ctime under its
// other names, where it would then pass for another's work.
func (c *committer) noteAge(abs string, s Stat) {
	if !s.IsDir() && s.Links > 1 && c.isOld(abs, s) {
		c.oldLinked[proc.File{Disk: s.Disk, Ino: s.Ino}] = true
	}
}

// isOld reports whether the task saw an entry of the machine's as it is now.
func (c *committer) isOld(abs string, s Stat) bool {
	return s.Ctime < c.Since || c.Linked[abs] == s.Ino || c.oldLinked[proc.File{Disk: s.Disk, Ino: s.Ino}]
}

// delete removes as much of a tree as a glob covers and the task has seen.
func (c *committer) delete(from *landing, name string, at pattern.State) error {
	if from.d == nil || !at.Covered() && !at.Open() {
		return nil
	}
	abs := from.d.join(name)
	if slices.Contains(c.Skip, abs) || slices.ContainsFunc(c.Spare, func(spared string) bool { return pattern.Within(spared, abs) }) {
		return nil
	}
	s, err := from.d.look(name)
	if err != nil {
		return unlessMounted(unlessAbsent(err))
	}
	if s.IsDir() {
		err = c.deleteEntries(from.d, name, at)
	}
	seen := c.isOld(abs, s) || s.IsDir() && c.Since > 0 // emptying a folder has renewed its ctime
	if err != nil || !at.Covered() || !seen {
		return err
	}
	if err := c.May(abs); err != nil {
		return err
	}
	from.changed = true
	if !s.IsDir() {
		c.noteAge(abs, s)
		if err := c.rescueLinked(from.d, name, s); err != nil {
			return err
		}
		return unlink(from.d, name, 0)
	}
	if err := unlink(from.d, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) { // it stays for what is newer
		return err
	}
	return nil
}

func (c *committer) deleteEntries(parent *dir, name string, at pattern.State) error {
	d, err := parent.descend(name)
	if err != nil {
		return err
	}
	defer d.close()
	defer d.unlock()()
	names, err := d.names()
	below := &landing{d: d}
	for _, name := range names {
		err = errors.Join(err, c.delete(below, name, at.Step(name)))
	}
	if below.changed && !at.Covered() {
		_ = setTime(d.fd, ".", d.stat.Mtime) // only its owner may
	}
	return err
}

func unlessMounted(err error) error {
	if errors.Is(err, ErrMounted) {
		return nil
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
