package container

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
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

// content sums up a volume's files in a constant size. Any write to a file moves its change time.
type content struct {
	sum    uint64
	newest int64 // when its youngest entry was made, so that what is younger has been added
}

func (c content) String() string { return fmt.Sprint(c.sum, " ", c.newest) }

func parseContent(text string) (c content, err error) {
	_, err = fmt.Sscan(text, &c.sum, &c.newest)
	return c, err
}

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

// readContent sums up the entries of a folder that were made until a time, and returns the
// topmost of the others.
func readContent(ctx context.Context, folder string, until int64) (c content, added []string, err error) {
	var mu sync.Mutex
	var unread error
	err = tree.Walk(ctx, folder, func(e *tree.Entry) bool {
		path := e.Path()
		if path == folder { // a daemon gives it the owner and mode of each image's folder
			return true
		}
		facts, born := fmt.Sprintln(path[len(folder):], e.Mode, e.UID, e.GID), tree.Birth(path)
		if !e.IsDir() { // a folder's times move with its entries
			facts += fmt.Sprintln(e.Ino, e.Size, e.Ctime)
		}
		hash := sha256.Sum256([]byte(facts))
		mu.Lock()
		defer mu.Unlock()
		if born > until {
			added = append(added, path)
			return false
		}
		c.sum, c.newest = c.sum+binary.LittleEndian.Uint64(hash[:]), max(c.newest, born)
		return true
	}, func(_ string, err error) {
		mu.Lock()
		defer mu.Unlock()
		unread = err
	})
	slices.Sort(added)
	return c, added, errors.Join(err, unread)
}

// onlyAdded returns the entries that a folder has gained, if all else in it is as recorded. What
// has been added beside an edit may belong with that, as a database's log does.
func onlyAdded(ctx context.Context, folder, recorded string) (added []string, err error) {
	was, err := parseContent(recorded)
	if err != nil {
		return nil, err
	}
	old, added, err := readContent(ctx, folder, was.newest)
	if err == nil && old != was {
		err = errors.New("files in it have been changed or deleted, and the baseline holds no copy")
	}
	return added, err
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
