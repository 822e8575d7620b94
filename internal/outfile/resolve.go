package outfile

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Resolve returns the real name of an absolute path, which need not exist. It refuses a link
// that a task can have made.
func (t Tasks) Resolve(path string) (string, error) {
	if path == "/" {
		return path, nil
	}
	p, err := t.locate(path, followLast)
	if errors.Is(err, unix.ENOENT) {
		folder, err := t.Resolve(filepath.Dir(path))
		return filepath.Join(folder, filepath.Base(path)), err
	}
	if errors.Is(err, unix.EISDIR) { // it leads to the top
		return "/", nil
	}
	if err != nil {
		return "", err
	}
	defer p.folder.Close()
	if p.is(unix.S_IFLNK) {
		return "", fmt.Errorf("%s is a link that a task may have made", p.path())
	}
	return p.path(), nil
}
