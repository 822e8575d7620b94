// Package triage turns an operator's marks on findings into a plan, and carries
// that out through scrub.Machine.
package triage

import "github.com/scrub/scrub/audit"

// Action is what the operator decided about a finding. It is a byte so that a
// group's marks can be counted with bytes.Count.
type Action = byte

// The actions, and their number.
const (
	Undecided Action = iota
	Scrub
	Keep
	Accept
	Actions
)

// ActionNames has the word for each.
var ActionNames = [Actions]string{"", "scrub", "keep", "accept"}

// Decision is a mark on one finding.
type Decision struct {
	Finding *audit.Finding
	Action  Action
	Why     string // of one to keep
}

// Key names a finding from one audit to the next.
type Key struct {
	surface           audit.Surface
	change            audit.Change
	name, fingerprint string
	identity          string
	line              int
}

// KeyOf returns a finding's.
func KeyOf(f *audit.Finding) Key {
	return Key{f.Surface, f.Change, f.Name, f.Fingerprint, f.Identity, f.Line}
}
