package cache

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/spawn"
)

// Rebuild writes a plan's files, as the task user, once all that was doomed
// has gone. It follows no link and replaces nothing.
func (c Cache) Rebuild(p *Plan) error {
	if len(p.Rebuild) == 0 {
		return nil
	}
	return spawn.OnThread(c.User, func() error {
		for name, content := range p.Rebuild {
			if err := c.create(name, content); err != nil {
				return fmt.Errorf("write %s: %w", name, err)
			}
		}
		return nil
	})
}

func (c Cache) create(abs string, content []byte) error {
	const folder = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	dir, err := unix.Open("/", folder, 0)
	if err != nil {
		return err
	}
	for depth, name := range strings.Split(path.Dir(abs)[1:], "/") {
		if depth >= strings.Count(c.Path, "/") {
			_ = unix.Mkdirat(dir, name, 0o755) // it may exist, and any other failure shows next
		}
		next, err := unix.Openat(dir, name, folder, 0)
		unix.Close(dir)
		if err != nil {
			return err
		}
		dir = next
	}
	defer unix.Close(dir)
	fd, err := unix.Openat(dir, path.Base(abs), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), abs)
	_, err = f.Write(content)
	return errors.Join(err, f.Close())
}
