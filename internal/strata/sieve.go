package strata

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/sys/step"
)

const (
	// LongestName leaves room for the store's own folders in a path.
	LongestName = 3000
	mostNamed   = 10
	headSize    = 8 << 10
)

// Sieve is what a Builder knows of a task's changes: which may not be saved, and what the rest were.
type Sieve struct {
	Folders map[string]string // their paths, by their names in a layer
	Needles *needle.Set
	Room    int64 // for all that is new
	// MayTouch lets the times of a saved file be changed, where the task has changed nothing else of it.
	MayTouch bool
	// Suspect, if set, picks the new files that may yet be retracted, by where the task had
	// each and how it starts.
	Suspect func(path string, head []byte) bool

	LeftOut []string // the first few, each with its reason, and then how many more

	omitted  int
	touched  []Entry          // saved files, with their new times
	suspects map[string]Entry // with what the base has there
	lines    map[string]string
	buffer   []byte
}

// NewSieve returns one that has seen nothing yet.
func NewSieve(needles *needle.Set, room int64) *Sieve {
	return &Sieve{
		Folders: map[string]string{}, Needles: needles, Room: room,
		suspects: map[string]Entry{}, lines: map[string]string{}, buffer: make([]byte, 64<<10),
	}
}

// IsTop reports whether a name in a layer is that of one of its Folders.
func IsTop(name string) bool { return strings.LastIndexByte(name, '/') == 0 }

// Shown returns where the task had a name.
func (s *Sieve) Shown(name string) string {
	top, rest, _ := strings.Cut(name[1:], "/")
	return filepath.Join(s.Folders[top], rest)
}

// Changed reports whether the layer differs from its base in more than times.
func (s *Sieve) Changed() bool { return len(s.lines) > 0 }

// Suspects returns the names that Suspect has picked.
func (s *Sieve) Suspects() []string { return slices.Sorted(maps.Keys(s.suspects)) }

// Touch gives the saved files their new times: see MayTouch.
func (s *Sieve) Touch() {
	for _, e := range s.touched {
		_ = setTimes(e.Path, e) // at worst its tool takes it for older than it is
	}
}

// Digest covers the base's, and each change with its content, mode and owner.
func (s *Sieve) Digest(base string) string {
	sum := sha256.New()
	fmt.Fprintln(sum, base)
	for _, name := range slices.Sorted(maps.Keys(s.lines)) {
		fmt.Fprintf(sum, "%q %s\n", name, s.lines[name])
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// leaveOut takes the older version of a file away too, which could pass for the newer.
func (b *Builder) leaveOut(name string, was Entry, why string) error {
	s := b.Sieve
	s.omitted++
	if s.omitted <= mostNamed {
		s.LeftOut = append(s.LeftOut, s.masked(name)+": "+why)
	} else {
		s.LeftOut = append(s.LeftOut[:mostNamed], fmt.Sprintf("%d more", s.omitted-mostNamed))
	}
	return b.Whiteout(name, was)
}

// cannotSave fails an exact layer, which may lack only what holds a secret.
func (b *Builder) cannotSave(name string, was Entry, why string) error {
	if b.Exact != nil {
		return fmt.Errorf("%s: %s", b.Sieve.masked(name), why)
	}
	return b.leaveOut(name, was, why)
}

const holdsToken = "it holds one of the task's secrets"

// ErrTooLarge means that the Room is spent.
var ErrTooLarge = errors.New("its changes are larger than size under [saved] allows")

// sift saves an entry of the task's, if it may be.
func (b *Builder) sift(parent, at place, now, behind, was Entry) (err error) {
	s := b.Sieve
	if b.Exact != nil {
		defer makeReadable(now)()
	}
	m, unmarked := marksOf(now.Path)
	switch {
	case strings.HasPrefix(m.redirect, "/"):
		behind, err = b.Base.Find(m.redirect)
	case m.redirect != "":
		behind, err = parent.behind.Find(m.redirect)
	}
	switch {
	case err != nil:
		return err
	case len(at.name) > LongestName:
		return b.cannotSave(at.name, was, "its path is too long")
	case s.Needles.In([]byte(at.name)), b.Exact != nil && m.own.hold(s.Needles):
		return b.leaveOut(at.name, was, holdsToken)
	case unmarked != nil, (now.IsFile() || now.IsFolder()) && unix.Faccessat(unix.AT_FDCWD, now.Path, accessTo(now), unix.AT_EACCESS) != nil:
		return b.cannotSave(at.name, was, "it cannot be read")
	case now.IsFolder():
		at.behind, at.moved = behind.Inside, at.moved || m.opaque || m.redirect != ""
		if m.opaque {
			at.behind = nil
		}
		return b.putFolder(at, now, was)
	case b.Exact != nil:
		return b.siftExactly(at.name, now, was, m)
	case now.kind() == unix.S_IFLNK:
		return b.siftLink(at.name, now, was)
	case !now.IsFile(): // a socket or a pipe means nothing without its process
		return b.Whiteout(at.name, was)
	case !m.metacopy:
		return b.siftFile(at.name, now, now, was, m)
	case !behind.IsFile():
		return b.leaveOut(at.name, was, "its content is lost")
	}
	return b.siftFile(at.name, now, behind, was, m)
}

func accessTo(e Entry) uint32 {
	if e.IsFolder() {
		return unix.R_OK | unix.X_OK
	}
	return unix.R_OK
}

func (b *Builder) siftLink(name string, now, was Entry) error {
	target, err := os.Readlink(now.Path)
	if err != nil {
		return err
	}
	if b.Sieve.Needles.In([]byte(target)) {
		return b.leaveOut(name, was, holdsToken)
	}
	old, _ := os.Readlink(was.Path) // anything but a link differs
	if old == target && !b.Whole {
		return nil
	}
	if old != target {
		b.note(name, now, target)
	}
	b.count(now)
	if err := step.Do(func() error { return os.Symlink(target, b.Top+name) }); err != nil {
		return err
	}
	return SetAttributes(b.Top+name, now)
}

// siftFile is given the file's attributes, and the entry that has its content.
func (b *Builder) siftFile(name string, now, content, was Entry, m marks) error {
	s := b.Sieve
	if s.MayTouch && now.hasRightsOf(was) && (content.is(was) || s.sameContent(b.ctx, content, was)) {
		touched := now
		touched.Path = was.Path
		s.touched = append(s.touched, touched)
		return b.put(place{name: name}, was, was)
	}
	s.Room -= content.Size
	if s.Room < 0 {
		return ErrTooLarge
	}
	seen, err := s.read(b.ctx, content)
	if err != nil {
		return err
	}
	if seen.token {
		return b.leaveOut(name, was, holdsToken)
	}
	if s.Suspect != nil && s.Suspect(s.Shown(name), seen.head) {
		s.suspects[name] = was
	}
	b.note(name, now, seen.digest)
	b.count(content)
	if m.marked || len(m.own) > 0 || now.Mode&setID != 0 {
		return copyFile(b.Top+name, content.Path, now)
	}
	return Link(b.Top+name, now)
}

// reading is what one pass over a file shows.
type reading struct {
	digest string
	head   []byte
	token  bool
}

func (s *Sieve) read(ctx context.Context, e Entry) (seen reading, err error) {
	f, err := os.OpenFile(e.Path, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return seen, err
	}
	defer f.Close()
	n, err := io.ReadFull(f, s.buffer)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) { // it is short
		err = nil
	}
	sum := sha256.New()
	sum.Write(s.buffer[:n])
	seen.head = bytes.Clone(s.buffer[:min(n, headSize)])
	if n == len(s.buffer) {
		_, err = io.CopyBuffer(sum, io.LimitReader(f, e.Size), s.buffer)
	}
	seen.digest, seen.token = fmt.Sprintf("%x", sum.Sum(nil)), len(s.Needles.InFile(ctx, f, e.Size)) > 0
	return seen, errors.Join(err, ctx.Err())
}

func (s *Sieve) sameContent(ctx context.Context, a, b Entry) bool {
	if a.Size != b.Size {
		return false
	}
	first, errFirst := s.read(ctx, a)
	second, errSecond := s.read(ctx, b)
	return errFirst == nil && errSecond == nil && first.digest == second.digest
}

// Retract takes a suspect out of the layer again.
func (b *Builder) Retract(name, why string) error {
	folder := filepath.Dir(b.Top + name)
	info, err := os.Lstat(folder)
	if err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(folder, 0o700), os.Remove(b.Top+name)); err != nil {
		return err
	}
	b.Files--
	delete(b.Sieve.lines, name)
	return errors.Join(b.leaveOut(name, b.Sieve.suspects[name], why), os.Chmod(folder, info.Mode()&(fs.ModePerm|fs.ModeSticky)))
}
