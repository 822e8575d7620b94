// Package all lists the surfaces.
package all

import (
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/surface/ipc"
	"github.com/scrub/scrub/internal/surface/mount"
	"github.com/scrub/scrub/internal/surface/network"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/surface/unit"
	"github.com/scrub/scrub/internal/surface/variable"
)

// Of returns a scope's surfaces, in the order in which to undo them.
func Of(of *container.Scope) []surface.Surface {
	s := of.Scope
	shared := &process.Roster{Scope: s}
	all := []surface.Surface{process.New(shared)}
	if s.Policy != nil && s.Policy.Containers.Socket != "" {
		all = append(all, container.Surface{Scope: of})
	}
	if unit.Applies(s) {
		all = append(all, unit.New(s))
	}
	all = append(all, mount.Surface{Scope: s}, daemon.New(shared), ipc.Surface{Scope: s}, ipc.Keyrings{Scope: s}, network.New(shared))
	if s.Environ != nil {
		all = append(all, variable.Surface{Scope: s})
	}
	return all
}
