// Package snapshot saves the files of a task's view under a name, and starts later views from
// them. A snapshot is a stack of exact layers in the store. Each has a folder for every layer of
// the view that has changed.
package snapshot

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"sync"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/saved"
)

// workSuffix follows a run in the name of its work in the store.
const workSuffix = ".snapshot"

var validName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w.-]{0,127}$`) })

// CheckName refuses what cannot be a snapshot's name.
func CheckName(name string) error {
	if !validName().MatchString(name) {
		return fault.New("use up to 128 letters, digits, underscores, dots and dashes, and start with neither of the last two", "a snapshot cannot be called %q", name)
	}
	return nil
}

// folderOf names a layer of a view in a snapshot. What was saved over the machine's files means
// nothing without them.
func folderOf(l layer.Layer) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%t %s", l.Empty, l.Path)))
}

func describe(v *saved.Version) *audit.Snapshot {
	return &audit.Snapshot{Name: v.Name, Version: v.Revision, Digest: v.Digest}
}
