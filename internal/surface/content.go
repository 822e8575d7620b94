package surface

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/scrub/scrub/internal/sys/tree"
)

// Content sums up a folder's files in a constant size. Any write to a file moves its change time.
type Content struct {
	sum    uint64
	newest int64 // when its youngest entry was made, so that what is younger has been added
}

func (c Content) String() string { return fmt.Sprint(c.sum, " ", c.newest) }

func parseContent(text string) (c Content, err error) {
	_, err = fmt.Sscan(text, &c.sum, &c.newest)
	return c, err
}

// ReadContent sums up the entries of a folder that were made until a time, and returns the
// topmost of the others. It enters no further mount.
func ReadContent(ctx context.Context, folder string, until int64) (c Content, added []string, err error) {
	var mu sync.Mutex
	var unread error
	err = tree.Walk(ctx, folder, func(e *tree.Entry) bool {
		path := e.Path()
		if path == folder { // a daemon gives a volume the owner and mode of each image's folder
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
		if !errors.Is(err, tree.ErrMounted) {
			unread = err
		}
	})
	slices.Sort(added)
	return c, added, errors.Join(err, unread)
}

// OnlyAdded returns the entries that a folder has gained, if all else in it is as recorded. What
// has been added beside an edit may belong with that, as a database's log does.
func OnlyAdded(ctx context.Context, folder, recorded string) (added []string, err error) {
	was, err := parseContent(recorded)
	if err != nil {
		return nil, err
	}
	old, added, err := ReadContent(ctx, folder, was.newest)
	if err == nil && old != was {
		err = errors.New("files in it have been changed or deleted, and the baseline holds no copy")
	}
	return added, err
}
