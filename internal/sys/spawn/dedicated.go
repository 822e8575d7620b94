package spawn

import "sync/atomic"

var dedicated atomic.Bool

// Dedicate says that this program is scrub's alone: it supervises one command at a time, and has
// no children of another's.
func Dedicate() { dedicated.Store(true) }

// Dedicated reports whether Dedicate has been called.
func Dedicated() bool { return dedicated.Load() }

// MayAdopt reports whether this process can be a subreaper now, and inherit no orphan of another's.
func MayAdopt() bool { return Dedicated() || !hasChildren() }
