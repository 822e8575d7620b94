package mount

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/mounts"
)

const contentPrefix = "content "

// listContents lists the files of the admin's mounts inside the roots, which no wipe enters, and
// to which a task that can be root could write whatever their modes.
func (s Surface) listContents(ctx context.Context, all []mount, listing *surface.Listing) {
	if !s.Privileged && s.User.UID != 0 {
		return
	}
	recorded := s.RecordedIDs("mount")
	for _, m := range all {
		item := surface.Item{ID: contentPrefix + m.Item.ID, Name: "content of " + m.Mountpoint}
		below := s.RootOf(m.Mountpoint) != "" && !slices.Contains(s.Roots, m.Mountpoint)
		toRecord := slices.Contains(s.Foreign, m.Mountpoint) && below && mounts.Writable(m.Info)
		if !toRecord && !recorded[item.ID] || s.IsAdmins("mount", item) {
			continue
		}
		content, err := surface.Content{}, errNotLocal
		if mounts.Local(m.Info) {
			content, _, err = surface.ReadContent(ctx, m.Mountpoint, math.MaxInt64)
		}
		item.Value = content.String()
		if err != nil && !s.Recording() {
			why := "a task could write to this mount as root, and it cannot be compared: " + err.Error()
			listing.Gaps = append(listing.Gaps, surface.Note{Name: m.Mountpoint, Why: why})
			continue
		}
		listing.Items = append(listing.Items, item)
	}
}

var errNotLocal = errors.New("it is no local filesystem")
