// Package audit holds what scrub reports: findings, reports, receipts and health. It is
// data only, so a program that reads reports need import nothing else.
package audit

import (
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/scrub/scrub/rules"
)

// Surface is a place where state can outlive a task.
type Surface string

// The surfaces.
const (
	File      Surface = "file"
	Process   Surface = "process"
	IPC       Surface = "ipc"
	Keyring   Surface = "keyring"
	Mount     Surface = "mount"
	Variable  Surface = "variable"
	Network   Surface = "network"
	Container Surface = "container"
	Service   Surface = "service"
	Unit      Surface = "unit"
)

// Change says how a finding differs from the baseline.
type Change string

// The changes.
const (
	Added    Change = "added"
	Modified Change = "modified"
	Deleted  Change = "deleted"
)

// Outcome says what became of a finding.
type Outcome string

// The outcomes.
const (
	Found    Outcome = "found" // nothing was done about it
	Removed  Outcome = "removed"
	Restored Outcome = "restored"
	Failed   Outcome = "failed" // it is still there; Error says why
)

// Finding is one piece of residue. Its texts may come from a task, so every
// output escapes them. A task may have used a secret as a name; see Report.Masked.
type Finding struct {
	Surface  Surface        `json:"surface"`
	Name     string         `json:"name"` // for a file, its absolute path, in any bytes
	Change   Change         `json:"change"`
	Kind     rules.Kind     `json:"kind"`
	Severity rules.Severity `json:"severity"`
	Rule     string         `json:"rule"`
	Outcome  Outcome        `json:"outcome"`

	Risk   string `json:"risk,omitempty"`   // the rule's explanation
	Detail string `json:"detail,omitempty"` // what differs; for a process, its command, ports and age
	Error  string `json:"error,omitempty"`

	Files  int64  `json:"files,omitempty"` // in an added tree
	Bytes  int64  `json:"bytes,omitempty"`
	Within string `json:"within,omitempty"` // the finding that this is part of, and goes with

	Line        int    `json:"line,omitempty"`        // of a secret
	Fingerprint string `json:"fingerprint,omitempty"` // of a secret
	Service     string `json:"service,omitempty"`     // what a secret opens, if its file says so

	At time.Time `json:"at,omitzero"`  // when it was made, from the journal
	By string    `json:"by,omitempty"` // by which process, from the journal

	// Identity is what was seen: inode and ctime, or pid and start. Nothing is
	// done to a finding whose identity has changed since.
	Identity string `json:"identity,omitempty"`
}

// SystemRule is the rule of a change outside the roots, which no scrub undoes.
const SystemRule = "system-change"

// Exposed is the detail of a secret that a task could read.
const Exposed = "exposed: rotate it"

// Remains reports whether the residue is still on the machine. A hint is no residue.
func (f Finding) Remains() bool { return f.Outcome != Removed && f.Outcome != Restored && !f.Hint() }

// Hint reports whether this is a match of the scan that is probably no secret.
// It is listed, and changes no verdict.
func (f Finding) Hint() bool {
	return f.Fingerprint != "" && f.Kind == rules.Credential && f.Severity == rules.Low
}

type findingFields Finding

type findingJSON struct {
	findingFields
	RawName []byte `json:"name_base64,omitempty"`
}

// MarshalJSON adds name_base64 where JSON's strings cannot hold the name.
func (f Finding) MarshalJSON() ([]byte, error) {
	out := findingJSON{findingFields: findingFields(f)}
	if !utf8.ValidString(f.Name) {
		out.RawName = []byte(f.Name)
	}
	return json.Marshal(out)
}

// UnmarshalJSON reads what MarshalJSON wrote, with the name's exact bytes.
func (f *Finding) UnmarshalJSON(data []byte) error {
	var in findingJSON
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	*f = Finding(in.findingFields)
	if in.RawName != nil {
		f.Name = string(in.RawName)
	}
	return nil
}
