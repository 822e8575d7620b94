package source

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/surface/process"
)

// Server is a process that holds state, and that a record would spare.
type Server struct {
	process.Server
	Known bool // the policy keeps it, or an earlier record had it or its program
}

// Servers returns those of a record whose items have been listed.
func Servers(ctx context.Context, s enrolment.Setup, record *state.Manifest, now *scope.Scope, before []*state.Manifest) (all []Server, err error) {
	if s.FilesOnly {
		return nil, nil
	}
	running, err := process.Servers(ctx, surfaceScope(s, record, now))
	processes, oldKeys, keys := itemIDs(audit.Process, "", before...), itemIDs(audit.Service, daemon.KeyPrefix, before...), itemIDs(audit.Service, daemon.KeyPrefix, record)
	for _, server := range running {
		known := slices.Contains(processes, server.ID)
		if server.Program == process.KeyAgent {
			if len(keys) == 0 {
				continue
			}
			known = !slices.ContainsFunc(keys, func(key string) bool { return !slices.Contains(oldKeys, key) })
		} else if slices.ContainsFunc(before, func(m *state.Manifest) bool { return slices.Contains(m.Servers, server.Program) }) {
			known = true
		}
		all = append(all, Server{server, known || server.Kept})
	}
	return all, err
}

// itemIDs returns the ids with a prefix that some records have on a surface.
func itemIDs(on audit.Surface, prefix string, records ...*state.Manifest) (ids []string) {
	for _, record := range records {
		var items map[string][]surface.Item
		_ = json.Unmarshal(record.Surfaces, &items) // a malformed record vouches for nothing
		for _, item := range items[string(on)] {
			if strings.HasPrefix(item.ID, prefix) {
				ids = append(ids, item.ID)
			}
		}
	}
	return ids
}

// Needed returns the paths that the machine's live processes use.
func Needed(s enrolment.Setup, record *state.Manifest, now *scope.Scope) []string {
	if s.FilesOnly {
		return nil
	}
	return process.Needed(surfaceScope(s, record, now))
}
