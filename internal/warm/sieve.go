package warm

import (
	"bytes"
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

	"github.com/scrub/scrub/internal/sys/step"
)

const (
	// longestName leaves room for the store's own folders in a path.
	longestName = 3000
	mostNamed   = 10
)

// sieve is what a builder knows of a task's changes: which may not be saved, and what the rest were.
type sieve struct {
	folders map[string]string // their paths, by their names in a layer
	base    stack
	needles *needles
	// mayTouch lets the times of a saved file be changed, where the task has changed nothing else of it.
	mayTouch bool
	room     int64 // for all that is new

	touched  []entry          // saved files, with their new times
	suspects map[string]entry // the names that are yet to be scanned, with what the base has there
	lines    map[string]string
	leftOut  []string
	buffer   []byte
}

func isTop(name string) bool { return strings.LastIndexByte(name, '/') == 0 }

// shown returns where the task had a name.
func (s *sieve) shown(name string) string {
	top, rest, _ := strings.Cut(name[1:], "/")
	return filepath.Join(s.folders[top], rest)
}

// note adds to the digest. A nil sieve has none.
func (s *sieve) note(name string, e entry, content string) {
	if s != nil {
		s.lines[name] = fmt.Sprintf("%o %d:%d %q", e.Mode&^setID, e.Uid, e.Gid, content)
	}
}

// origin names a saved file by its place in the base.
func (s *sieve) origin(e entry) string {
	for i := 0; s != nil && i < len(s.base); i++ {
		if name, ok := strings.CutPrefix(e.path, s.base[i]+"/"); ok {
			return name
		}
	}
	return ""
}

// digest covers the base's, and each change with its content, mode and owner.
func (s *sieve) digest(base string) string {
	sum := sha256.New()
	fmt.Fprintln(sum, base)
	for _, name := range slices.Sorted(maps.Keys(s.lines)) {
		fmt.Fprintf(sum, "%q %s\n", name, s.lines[name])
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// leaveOut takes the older version of a file away too, which could pass for the newer.
func (b *builder) leaveOut(name string, was entry, why string) error {
	if s := b.sieve; len(s.leftOut) < mostNamed {
		s.leftOut = append(s.leftOut, s.needles.mask(s.shown(name))+": "+why)
	}
	return b.whiteout(name, was)
}

const holdsToken = "it holds one of the task's secrets"

var errTooLarge = errors.New("its changes are larger than size under [saved] allows")

// sift saves an entry of the task's, if it may be.
func (b *builder) sift(parent, at place, now, behind, was entry) (err error) {
	s, m := b.sieve, marksOf(now.path)
	switch {
	case strings.HasPrefix(m.redirect, "/"):
		behind, err = b.base.find(m.redirect)
	case m.redirect != "":
		behind, err = parent.behind.find(m.redirect)
	}
	switch {
	case err != nil:
		return err
	case len(at.name) > longestName:
		return b.leaveOut(at.name, was, "its path is too long")
	case s.needles.in([]byte(at.name)):
		return b.leaveOut(at.name, was, holdsToken)
	case now.kind() != unix.S_IFLNK && unix.Faccessat(unix.AT_FDCWD, now.path, accessTo(now), unix.AT_EACCESS) != nil:
		return b.leaveOut(at.name, was, "it cannot be read")
	case now.isFolder():
		at.behind, at.moved = behind.inside, at.moved || m.opaque || m.redirect != ""
		if m.opaque {
			at.behind = nil
		}
		return b.putFolder(at, now, was)
	case now.kind() == unix.S_IFLNK:
		return b.siftLink(at.name, now, was)
	case !now.isFile(): // a socket or a pipe means nothing without its process
		return b.whiteout(at.name, was)
	case !m.metacopy:
		return b.siftFile(at.name, now, now, was, m)
	case !behind.isFile():
		return b.leaveOut(at.name, was, "its content is lost")
	}
	return b.siftFile(at.name, now, behind, was, m)
}

func accessTo(e entry) uint32 {
	if e.isFolder() {
		return unix.R_OK | unix.X_OK
	}
	return unix.R_OK
}

func (b *builder) siftLink(name string, now, was entry) error {
	target, err := os.Readlink(now.path)
	if err != nil {
		return err
	}
	if b.sieve.needles.in([]byte(target)) {
		return b.leaveOut(name, was, holdsToken)
	}
	old, _ := os.Readlink(was.path) // anything but a link differs
	if old == target && !b.whole {
		return nil
	}
	if old != target {
		b.note(name, now, target)
	}
	b.count(now)
	if err := step.Do(func() error { return os.Symlink(target, b.top+name) }); err != nil {
		return err
	}
	return setAttributes(b.top+name, now)
}

// siftFile is given the file's attributes, and the entry that has its content.
func (b *builder) siftFile(name string, now, content, was entry, m marks) error {
	s := b.sieve
	if s.mayTouch && now.hasRightsOf(was) && (content.is(was) || s.sameContent(content, was)) {
		touched := now
		touched.path = was.path
		s.touched = append(s.touched, touched)
		return b.put(place{name: name}, was, was)
	}
	s.room -= content.Size
	if s.room < 0 {
		return errTooLarge
	}
	seen, err := s.read(content)
	if err != nil {
		return err
	}
	if seen.token {
		return b.leaveOut(name, was, holdsToken)
	}
	if worthScanning(name, content.Size, seen.text) {
		s.suspects[name] = was
	}
	b.note(name, now, seen.digest)
	b.count(content)
	if m.any || now.Mode&setID != 0 {
		return copyFile(b.top+name, content.path, now)
	}
	return link(b.top+name, now)
}

// reading is what one pass over a file shows.
type reading struct {
	digest      string
	text, token bool
}

func (s *sieve) read(e entry) (seen reading, err error) {
	f, err := os.OpenFile(e.path, os.O_RDONLY|unix.O_NOFOLLOW, 0)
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
	seen.text = bytes.IndexByte(s.buffer[:n], 0) < 0
	if n == len(s.buffer) {
		_, err = io.CopyBuffer(sum, io.LimitReader(f, e.Size), s.buffer)
	}
	seen.digest, seen.token = fmt.Sprintf("%x", sum.Sum(nil)), s.needles.inFile(f, e.Size)
	return seen, err
}

func (s *sieve) sameContent(a, b entry) bool {
	if a.Size != b.Size {
		return false
	}
	first, errFirst := s.read(a)
	second, errSecond := s.read(b)
	return errFirst == nil && errSecond == nil && first.digest == second.digest
}

// retract takes a file out of the layer again.
func (b *builder) retract(name string, was entry) error {
	folder := filepath.Dir(b.top + name)
	info, err := os.Lstat(folder)
	if err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(folder, 0o700), os.Remove(b.top+name)); err != nil {
		return err
	}
	b.files--
	delete(b.sieve.lines, name)
	return errors.Join(b.leaveOut(name, was, "it holds a credential"), os.Chmod(folder, info.Mode()&(fs.ModePerm|fs.ModeSticky)))
}
