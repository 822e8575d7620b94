package strata

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/needle"
)

const (
	rootsMark = "trusted.overlay."
	usersMark = "user.overlay."
)

// kernelsMark starts the attributes that this process's overlays write. A task can set the other kind.
var kernelsMark = sync.OnceValue(func() string {
	if os.Geteuid() != 0 || layer.InUserNamespace() {
		return usersMark
	}
	return rootsMark
})

// marks are the extended attributes of an entry.
type marks struct {
	own      xattrs // those that a task could see
	marked   bool   // it has some that an overlay would obey
	opaque   bool
	metacopy bool   // the file's content is still in a lower layer
	redirect string // where in the lower layers that is, or the folder's entries
}

type xattr struct{ name, value string }

// xattrs are in order of name.
type xattrs []xattr

func marksOf(path string) (m marks, err error) {
	list, err := readSized(func(into []byte) (int, error) { return unix.Llistxattr(path, into) })
	if errors.Is(err, unix.ENOTSUP) {
		return m, nil
	}
	names := strings.Split(list, "\x00")
	slices.Sort(names)
	for _, name := range names {
		if err == nil && name != "" && name != "security.selinux" { // the kernel labels the copy too
			var value string
			value, err = readSized(func(into []byte) (int, error) { return unix.Lgetxattr(path, name, into) })
			m.add(name, value)
		}
	}
	if err != nil {
		return m, &fs.PathError{Op: "read the attributes of", Path: path, Err: err}
	}
	return m, nil
}

func readSized(read func(into []byte) (int, error)) (string, error) {
	size, err := read(nil)
	if err != nil || size == 0 {
		return "", err
	}
	text := make([]byte, size)
	size, err = read(text)
	return string(text[:max(size, 0)]), err
}

func (m *marks) add(name, value string) {
	if !strings.HasPrefix(name, rootsMark) && !strings.HasPrefix(name, usersMark) {
		m.own = append(m.own, xattr{name, value})
		return
	}
	m.marked = true
	switch strings.TrimPrefix(name, kernelsMark()) {
	case "opaque":
		m.opaque = true
	case "metacopy":
		m.metacopy = true
	case "redirect":
		m.redirect = value
	}
}

func (all xattrs) hold(n *needle.Set) bool {
	return slices.ContainsFunc(all, func(x xattr) bool { return n.In([]byte(x.name)) || n.In([]byte(x.value)) })
}

// String is for a digest.
func (all xattrs) String() (text string) {
	for _, x := range all {
		text += fmt.Sprintf(" %q=%q", x.name, x.value)
	}
	return text
}

func (all xattrs) set(path string) error {
	for _, x := range all {
		if err := unix.Lsetxattr(path, x.name, []byte(x.value), 0); err != nil {
			return &fs.PathError{Op: "set an attribute of", Path: path, Err: err}
		}
	}
	return nil
}
