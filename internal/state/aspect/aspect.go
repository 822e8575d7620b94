// Package aspect names the parts of a machine that a baseline may or may not have looked
// at. Where it did not look, an empty record says nothing, so nothing may be taken for residue.
package aspect

import (
	"slices"
	"strings"
)

// Name is one aspect. Baselines store it.
type Name string

// The aspects, beside those of Containers.
const (
	// Reach is what the policy kept and covered, and the ids of the task user.
	Reach       Name = "reach"
	FolderTimes Name = "folder times"
	// Pipes is which named pipes held bytes.
	Pipes     Name = "pipes"
	Lingering Name = "lingering"
	MailQueue Name = "mail queue"
	CoreDumps Name = "core dumps"
	// UserManager is the units and the environment of the user's systemd.
	UserManager Name = "user manager"
	// Elevated is the processes of other users that a task could have started with sudo.
	Elevated Name = "elevated processes"
	// ContainerDaemon is the policy's daemon, even one that was down.
	ContainerDaemon Name = "container daemon"
)

// Containers is one sort of thing that a container daemon holds, such as "volume".
func Containers(sort string) Name { return Name(sortPrefix + sort) }

const sortPrefix = "container sort "

// OfContainers reports whether the aspect is the container daemon, or a sort that it holds.
func (n Name) OfContainers() bool { return n == ContainerDaemon || n.IsContainerSort() }

// IsContainerSort reports whether Containers gives the name.
func (n Name) IsContainerSort() bool { return strings.HasPrefix(string(n), sortPrefix) }

// Set is some aspects, in order.
type Set []Name

// Has reports whether the set holds an aspect.
func (s Set) Has(name Name) bool { return slices.Contains(s, name) }

// With returns a set that holds more, and leaves s as it is.
func (s Set) With(more ...Name) Set {
	all := slices.Concat(s, more)
	slices.Sort(all)
	return slices.Compact(all)
}
