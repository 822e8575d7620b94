package audit

import (
	"context"

	"github.com/moby/sys/mountinfo"

	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Local reports whether a mount holds this machine's own files.
//
// Deprecated: it serves scrub.Machine, and stays only so that programs still build.
func Local(m *mountinfo.Info) bool { return mounts.Local(m) }

// Remote reports whether a mount's files may be another machine's too.
//
// Deprecated: as for Local.
func Remote(m *mountinfo.Info) bool { return mounts.Remote(m) }

// Writable reports whether a mount allows writes at all.
//
// Deprecated: as for Local.
func Writable(m *mountinfo.Info) bool { return mounts.Writable(m) }

// VisibleMounts returns the mounts that no other hides, in order of path.
//
// Deprecated: as for Local.
func VisibleMounts() ([]*mountinfo.Info, error) { return mounts.Visible() }

// MountOf returns the one of VisibleMounts that holds a path, or nil.
//
// Deprecated: as for Local.
func MountOf(visible []*mountinfo.Info, abs string) *mountinfo.Info { return mounts.Of(visible, abs) }

// CompareFiles is FindFiles, with the findings added to o as well.
//
// Deprecated: as for Local.
func (s *Subject) CompareFiles(ctx context.Context, o *Observation, how tree.Comparison, found func(Finding)) error {
	residue, err := s.FindFiles(ctx, o, how, found)
	if err != nil {
		return err
	}
	for i, f := range residue.Findings {
		o.Residue = append(o.Residue, Residue{Finding: f, Changes: residue.Changes[i]})
	}
	return nil
}
