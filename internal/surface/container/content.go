package container

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/volume"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	// asideFolder lies beside a volume's data, where no container sees it, and goes with the volume.
	asideFolder = "scrub-aside"
	asideAge    = 7 * 24 * time.Hour
)

// dataOf returns the folder that holds a volume's files, or "" if it has none while it is not in use.
func (d *engine) dataOf(v volume.Volume) (folder string, err error) {
	switch {
	case d.outside.Load():
		return "", errors.New("the daemon runs outside scrub's container")
	case v.Driver != "local":
		return "", errors.New("a plugin holds it")
	case v.Options["type"] == "tmpfs":
		return "", nil
	case strings.Contains(v.Options["o"], "bind"):
		return filepath.EvalSymlinks(v.Options["device"])
	case v.Options["device"] != "":
		return "", errors.New("it is mounted only while a container uses it")
	}
	return filepath.EvalSymlinks(v.Mountpoint)
}

// setAside moves entries out of a volume. A daemon does not say whose container wrote them, so
// they are destroyed only when they have lain there for asideAge.
func setAside(ctx context.Context, folder string, added []string) error {
	aside := filepath.Join(filepath.Dir(folder), asideFolder)
	batches, _ := ask.Names(aside) // there may be none
	for _, batch := range batches {
		if made, err := strconv.ParseInt(batch, 10, 64); err == nil && time.Since(time.Unix(0, made)) > asideAge {
			_ = tree.Remove(ctx, scope.Owned(aside), filepath.Join(aside, batch)) // no task can read it
		}
	}
	batch := filepath.Join(aside, strconv.FormatInt(time.Now().UnixNano(), 10))
	for _, path := range added {
		if err := move(path, batch+path[len(folder):]); err != nil {
			return fault.New("remove it from the volume", "set %s aside: %w", path, err)
		}
	}
	return nil
}

// move follows no link on the way to what it moves.
func move(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	parent, err := ask.OpenFolder(filepath.Dir(from))
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	return unix.Renameat(parent, filepath.Base(from), unix.AT_FDCWD, to)
}
