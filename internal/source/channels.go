package source

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/sys/proc"
)

// handles is a tree.Scope's Handles.
func (s *Set) handles() []proc.Handle {
	if s.e.FilesOnly {
		return nil
	}
	all, _ := surface.Handles(s.subject.Others) // a file whose holder is hidden is replaced
	return all
}

// Channels returns what tasks can write to, although no source compares it.
func (s *Set) Channels() (survivors []audit.Survivor, err error) {
	now, err := s.e.Scope()
	if err != nil || s.e.FilesOnly {
		return nil, err
	}
	for _, note := range surface.Channels(s.subject.Others, pipes{s}.recorded(now)) {
		survivors = append(survivors, audit.Survivor(note))
	}
	return survivors, nil
}

// Unlisted returns the names of the kinds of IPC object that are gaps on this machine.
func (s *Set) Unlisted(ctx context.Context) []string {
	return surface.UnlistedIPC(ctx, s.subject.Others)
}
