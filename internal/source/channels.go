package source

import (
	"context"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/surface/ipc"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/proc"
)

// handles is a tree.Scope's Handles.
func (s *Set) handles() []proc.Handle {
	if s.e.FilesOnly {
		return nil
	}
	all, _ := process.Handles(s.subject.Others) // a file whose holder is hidden is replaced
	return all
}

// Writers returns, for each of the findings that is a file which another process has
// open for writing, that process's id.
func (s *Set) Writers(findings []audit.Finding) map[string]int {
	writers := map[string]int{}
	for _, h := range s.handles() {
		isFinding := func(f audit.Finding) bool { return f.Surface == audit.File && f.Name == h.Path }
		if h.Writes && !h.Deleted && h.PID != os.Getpid() && slices.ContainsFunc(findings, isFinding) {
			writers[h.Path] = h.PID
		}
	}
	return writers
}

// Channels returns what tasks can write to, although no source compares it.
func (s *Set) Channels() (survivors []audit.Survivor, err error) {
	now, err := s.e.Scope()
	if err != nil || s.e.FilesOnly {
		return nil, err
	}
	for _, note := range ipc.Channels(s.subject.Others, pipes{s}.recorded(now)) {
		survivors = append(survivors, audit.Survivor(note))
	}
	return survivors, nil
}

// Unlisted returns the names of the kinds of IPC object that are gaps on this machine.
func (s *Set) Unlisted(ctx context.Context) []string {
	return ipc.Unlisted(ctx, s.subject.Others)
}
