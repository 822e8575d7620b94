package cache

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/scrub/scrub/internal/sys/tree"
)

var (
	errDiffers  = errors.New("its content differs from the lockfile's hash")
	errTooLarge = fmt.Errorf("it holds more than %d MiB", maxPackage>>20)
)

// verify puts an item among the matched or the doomed.
func (x *examination) verify(rel string) {
	it := x.items[x.general(rel)]
	trusted := func(v verified) bool { return slices.Contains(x.sums[it.name], v.Digest) }
	state, err := x.each(rel, it, func(*tree.Entry, string) error { return nil })
	v, remember := x.memo.old[state], true
	unknown := err == nil && !trusted(v)
	if unknown {
		v, state, remember, err = x.read(rel, it)
		if err == nil && !trusted(v) {
			err = errDiffers
		}
	}
	if err != nil {
		x.doom(rel, err.Error(), true)
		return
	}
	if remember {
		x.memo.put(state, v)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.matched = append(x.matched, match{rel, it.name, v})
	if unknown {
		x.hashed++
	}
}

// read hashes an item, and says whether its state alone will show that it is unchanged.
func (x *examination) read(rel string, it item) (v verified, state string, stamped bool, err error) {
	var mu sync.Mutex
	var unstamped atomic.Bool
	files := map[string][]byte{}
	state, err = x.each(rel, it, func(e *tree.Entry, name string) error {
		plain, err := x.check(e, it.tree != "")
		if !plain { // the memo would hide that
			unstamped.Store(true)
		}
		if err != nil || e.IsDir() {
			return err
		}
		f, err := e.Open()
		if err != nil {
			return err
		}
		defer f.Close()
		if _, trusted := e.Stamp(f); !trusted {
			unstamped.Store(true)
		}
		if it.tree == "" {
			v.Digest, err = it.digest(x.ctx, f, e.Size)
			if it.describe != nil && slices.Contains(x.sums[it.name], v.Digest) {
				v.Description = it.describe(f)
			}
			return err
		}
		h := sha256.New()
		_, err = io.CopyBuffer(h, patient{x.ctx, f}, make([]byte, min(e.Size+1, 32<<10)))
		mu.Lock()
		defer mu.Unlock()
		files[name] = h.Sum(nil)
		return err
	})
	if err == nil && it.tree != "" {
		v.Digest, err = treeDigest(it.tree, files)
	}
	return v, state, !unstamped.Load(), err
}

// each visits all that is in an item, with its name there, and returns a
// digest of the names and stamps. A tree may have no empty folder, since its
// hash would not cover that name.
func (x *examination) each(rel string, it item, visit func(e *tree.Entry, name string) error) (state string, first error) {
	var mu sync.Mutex
	var lines []string
	var size int64
	empty := map[string]bool{}
	top := path.Join(x.Path, rel)
	fail := func(_ string, err error) {
		mu.Lock()
		defer mu.Unlock()
		first = cmp.Or(first, err)
	}
	fail("", tree.Walk(x.ctx, top, func(e *tree.Entry) bool {
		name := strings.TrimPrefix(e.Path()[len(top):], "/")
		mu.Lock()
		lines = append(lines, fmt.Sprintf("%q %d %d %d %o %d\n", name, e.Ino, e.Ctime, e.Size, e.Mode, e.UID))
		delete(empty, strings.TrimSuffix(strings.TrimSuffix(name, e.Name), "/"))
		if e.IsDir() {
			empty[name] = true
		} else {
			size += min(e.Size, maxPackage+1)
			if size > maxPackage {
				first = errTooLarge
			}
		}
		if name == "" && e.IsDir() != (it.tree != "") {
			first = errors.New("it is not the kind of file that belongs here")
		}
		failed := first != nil
		mu.Unlock()
		if !failed {
			fail("", visit(e, name))
		}
		return !failed
	}, fail))
	if len(empty) > 0 {
		fail("", errors.New("an empty folder was added to it"))
	}
	slices.Sort(lines)
	sum := sha256.Sum256([]byte("plain\n" + it.name + "\n" + top + "\n" + strings.Join(lines, "")))
	return fmt.Sprintf("%x", sum[:16]), first
}

// check refuses an entry that is not ordinary, and notes one that is not plain. An
// extracted tree is read-only. The cache's own folder says who may read it all.
func (x *examination) check(e *tree.Entry, extracted bool) (plain bool, err error) {
	if err := x.ordinary(e); err != nil || x.User.UID != 0 && !x.User.Owns(e.UID) {
		return true, err
	}
	usual := uint32(0o644)
	switch {
	case e.Path() == x.Path:
		usual = tree.PlainFolderMode(e.Mode)
	case e.IsDir():
		usual = 0o755
	}
	if extracted {
		usual &^= 0o200
	}
	plain, err = e.IsPlain(usual)
	if !plain {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.odd[x.relative(e.Path())] = usual
	}
	return plain, err
}

// ordinary returns an error for whatever a hash of content would miss, and a
// package manager would not have made.
func (x *examination) ordinary(e *tree.Entry) error {
	switch {
	case !e.IsDir() && !e.IsRegular():
		return errors.New("it is or holds a link or a special file")
	case e.IsRegular() && (e.Mode&0o7111 != 0 || e.Mode&0o400 == 0), e.IsDir() && e.Mode&0o500 != 0o500:
		return errors.New("a mode was changed")
	case e.IsRegular() && e.Links > 1 && !x.Warm:
		return errors.New("it is or holds a file that has another name")
	case e.UID != 0 && !x.User.Owns(e.UID) && e.Path() != x.Path:
		return errors.New("another user owns it, or part of it")
	}
	all, err := e.Xattrs()
	if slices.ContainsFunc(all, func(x tree.Xattr) bool {
		return strings.HasPrefix(x.Name, "user.") || strings.HasPrefix(x.Name, "trusted.")
	}) {
		return errors.New("an extended attribute was added")
	}
	return err
}
