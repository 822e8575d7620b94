package tree

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// ErrInTheWay is the failure of a target at which something else lies, and may not be replaced.
var ErrInTheWay = errors.New("something else lies there")

// Target is where an entry of an archive is put, with all below it. A copy of the entry that
// lies there already is in nobody's way, and nor is a folder with the entry's own attributes,
// whose entries are then offered one by one. So an extraction that was cut short can be repeated.
type Target struct {
	Path string // absolute; no name in it may be a link, and its folder must exist
	// Around asks for a folder only if none is there, and has its entries offered one by one.
	Around bool
	// Replace, if set, may clear the path of something else, once the entry is whole under another
	// name. For a folder that stands for its attributes, it is only asked whether those may go.
	Replace func() error
}

func (t Target) replace() error {
	if t.Replace == nil {
		return ErrInTheWay
	}
	return t.Replace()
}

// Extractor puts entries of archives on the machine. Names of one file are joined again, in
// whichever of the archives they lie. End it with Finish.
type Extractor struct {
	// Choose returns a target, or nil, for each entry that lies in none that is taken whole.
	Choose func(abs string, alone bool) *Target
	// Done hears how each target has fared.
	Done func(abs string, err error)
	// Mixed is set once a target has been done in a folder that has other entries too.
	Mixed bool

	*archiveReader
	names map[inode]string // of each file with several names, the first that was made
	last  []lastTouch
	draft draft
}

// inode tells files apart even if a number was used again.
type inode struct {
	disk, ino uint64
	size      int64
	mtime     Time
}

func (h *header) inode() inode { return inode{h.Disk, h.Ino, h.Size, h.Mtime} }

// lastTouch is a change that could bar the way to others: flags, or a folder's attributes.
type lastTouch struct {
	*header
	to Target
}

// draft is what belongs to the entry that is being built.
type draft struct {
	names  map[inode]string // by their paths below it
	locked []lastTouch      // likewise
	flaw   error            // something that could not be given back, and is no reason to withhold the rest
}

// Extract reads one archive.
func (x *Extractor) Extract(ctx context.Context, r io.Reader) error {
	x.archiveReader = openArchive(ctx, r)
	for x.at != nil {
		x.offer()
	}
	return x.broken
}

// Finish sets flags, and the attributes of the folders that stand for nothing else.
func (x *Extractor) Finish() {
	slices.SortStableFunc(x.last, func(a, b lastTouch) int { return strings.Compare(b.to.Path, a.to.Path) })
	for _, touch := range x.last {
		if touch.Alone {
			x.Done(touch.Path, mendAlone(touch.header, touch.to))
		} else if err := lock(touch.to.Path, touch.Rare.Flags); err != nil {
			x.Done(touch.Path, err)
		}
	}
	x.last = nil
}

func (x *Extractor) offer() {
	h := x.at
	to := x.Choose(h.Path, h.Alone)
	switch {
	case to == nil:
		x.skip()
	case h.Alone:
		x.skip()
		x.last = append(x.last, lastTouch{h, *to})
	case to.Around && !h.node().IsDir():
		x.skip()
		x.Done(h.Path, ErrInTheWay)
	case to.Around:
		x.around(h, to.Path)
	case sameFolder(h, to.Path):
		others := x.enter(h, to.Path)
		x.Mixed = x.Mixed || others
		x.last = append(x.last, lastTouch{h, *to})
		_ = SetTime(to.Path, h.Mtime) // a locked folder has kept its time
		x.Done(h.Path, x.broken)
	default:
		x.Done(h.Path, x.place(*to))
	}
}

func (x *Extractor) around(h *header, abs string) {
	if s, err := Look(abs); err == nil && s.IsDir() {
		x.enter(h, abs)
		return
	}
	if err := x.placeEmpty(h, abs); err != nil {
		x.skipTree()
		x.Done(h.Path, err)
		return
	}
	x.enter(h, abs)
}

// enter offers a folder's entries one by one, and reports whether the one on the machine has others.
func (x *Extractor) enter(h *header, abs string) (others bool) {
	relock := Unlock(abs)
	defer relock()
	x.skip()
	offered := map[string]bool{}
	for x.below(h.Path) {
		offered[x.at.Path[len(h.Path)+1:]] = true
		x.offer()
	}
	names, err := namesIn(abs)
	return err != nil || slices.ContainsFunc(names, func(name string) bool { return !offered[name] })
}

func namesIn(abs string) ([]string, error) {
	parent, name, err := above(abs)
	if err != nil {
		return nil, err
	}
	defer parent.close()
	d, err := parent.openDir(name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer d.close()
	return d.names()
}

func (x *Extractor) placeEmpty(h *header, abs string) error {
	return x.viaDraft(h, Target{Path: abs}, func(d *dir, name string) error {
		return x.makeFolder(h, d, name, func(*dir) error { return nil })
	})
}

func (x *Extractor) place(to Target) error {
	h := x.at
	err := x.viaDraft(h, to, func(d *dir, name string) error { return x.build(d, name, "") })
	if x.at == h {
		x.skipTree()
	}
	return err
}

// viaDraft builds an entry beside its target, so that the target is whole or absent.
func (x *Extractor) viaDraft(h *header, to Target, build func(d *dir, name string) error) error {
	d, name, err := above(to.Path)
	if err != nil {
		return err
	}
	defer d.close()
	relock := Unlock(path.Dir(to.Path))
	defer relock()
	temp := tempName()
	x.draft = draft{names: map[inode]string{}}
	err = build(d, temp)
	if err == nil {
		err = settle(h, d, temp, name, to)
	}
	if _, absent := d.look(temp); absent == nil {
		own := func(string) error { return nil }
		err = errors.Join(err, Remove(context.Background(), own, d.join(temp)))
	}
	if err != nil {
		return err
	}
	if x.names == nil {
		x.names = map[inode]string{}
	}
	for file, rel := range x.draft.names {
		x.names[file] = to.Path + rel
	}
	for _, touch := range x.draft.locked {
		x.last = append(x.last, lastTouch{touch.header, Target{Path: to.Path + touch.to.Path}})
	}
	return x.draft.flaw
}

// settle gives a draft its name.
func settle(h *header, d *dir, temp, name string, to Target) error {
	_, absent := d.look(name)
	there := absent == nil
	switch same := there && sameEntry(d, temp, name); {
	case same && h.Ino == 0:
		return nil
	case same: // it may not be one file with its other names
		return d.despiteLocks(name, func() error { return rename(d, temp, d, name) })
	case there:
		if err := to.replace(); err != nil {
			return err
		}
	}
	return step.Do(func() error {
		err := unix.Renameat2(d.fd, temp, d.fd, name, unix.RENAME_NOREPLACE)
		if errors.Is(err, unix.EINVAL) { // the filesystem cannot promise that, so the look above must do
			return unix.Renameat(d.fd, temp, d.fd, name)
		}
		return err
	})
}

// build makes the present entry and all below it. It reads them all, whatever fails.
func (x *Extractor) build(d *dir, name, rel string) error {
	h := x.at
	if h.Rare.Flags != 0 {
		x.draft.locked = append(x.draft.locked, lastTouch{h, Target{Path: rel}})
	}
	if h.node().IsDir() {
		return x.buildFolder(d, name, rel)
	}
	top := strings.TrimSuffix(d.join(name), rel)
	first, made := x.names[h.inode()]
	if inDraft, ok := x.draft.names[h.inode()]; ok {
		first, made = top+inDraft, true
	}
	if made && linkTo(first, d, name) == nil {
		return x.content(func(block) error { return nil })
	}
	if err := x.buildFile(h, d, name); err != nil {
		return Failure{h.Path, err}
	}
	if h.Ino != 0 {
		x.draft.names[h.inode()] = rel
	}
	return nil
}

func (x *Extractor) buildFile(h *header, d *dir, name string) error {
	fd, err := create(d, name, h.node())
	if err != nil {
		x.skip()
		return err
	}
	defer unix.Close(fd)
	err = x.content(func(b block) error { return writeAt(fd, b.Data, b.Offset) })
	if err == nil && h.node().IsRegular() {
		err = unix.Ftruncate(fd, h.Size)
	}
	if err != nil {
		return err
	}
	inherited, _ := xattrsOf(d.fd, name) // one that stays is its folder's default
	return x.dress(h, fd, inherited)
}

func (x *Extractor) buildFolder(parent *dir, name, rel string) error {
	h := x.at
	x.skip()
	err := x.makeFolder(h, parent, name, func(d *dir) error {
		for x.below(h.Path) {
			child := x.at.Path[len(h.Path)+1:]
			if strings.Contains(child, "/") {
				return damaged(errors.New("its entries are out of order"))
			}
			if err := x.build(d, child, rel+"/"+child); err != nil {
				return err
			}
		}
		return x.broken
	})
	for x.below(h.Path) {
		x.skip()
	}
	return err
}

func (x *Extractor) makeFolder(h *header, parent *dir, name string, fill func(*dir) error) error {
	if err := step.Do(func() error { return unix.Mkdirat(parent.fd, name, 0o700) }); err != nil {
		return err
	}
	d, _, err := parent.force(name) // a default ACL may have shut it
	if err != nil {
		return err
	}
	defer d.close()
	if err := fill(d); err != nil {
		return err
	}
	if err := setHandleTime(d.fd, h.Mtime); err != nil {
		return err
	}
	inherited, _ := xattrsOf(d.fd, "") // one that stays is its folder's default
	return x.dress(h, d.fd, inherited)
}

// dress gives an entry its attributes, as far as this user and this filesystem can.
func (x *Extractor) dress(h *header, fd int, inherited []Xattr) error {
	err := setAttributes(fd, inherited, h.node())
	if errors.Is(err, errOwner) || errors.Is(err, unix.EOPNOTSUPP) {
		x.draft.flaw = cmp.Or[error](x.draft.flaw, Failure{h.Path, err})
		return nil
	}
	return err
}

func mendAlone(h *header, to Target) error {
	if sameFolder(h, to.Path) {
		return lock(to.Path, h.Rare.Flags)
	}
	parent, name, err := above(to.Path)
	if err != nil {
		return err
	}
	defer parent.close()
	if s, err := parent.look(name); err != nil || !s.IsDir() {
		return errors.New("only its attributes are held, and no folder lies there")
	}
	if err := to.replace(); err != nil {
		return err
	}
	d, _, err := parent.force(name)
	if err != nil {
		return err
	}
	defer d.close()
	return finishFolder(d, h.node())
}

func linkTo(first string, d *dir, name string) error {
	from, firstName, err := above(first)
	if err != nil {
		return err
	}
	defer from.close()
	return unix.Linkat(from.fd, firstName, d.fd, name, 0)
}

func lock(abs string, flags uint32) error {
	if flags == 0 {
		return nil
	}
	d, name, err := above(abs)
	if err != nil {
		return err
	}
	defer d.close()
	fd, _, err := d.openEntry(name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return setFlags(fd, userFlags, flags)
}
