package audit

import (
	"slices"
	"time"
)

// Receipt is the record of one run: a task and the scrub after it, or a scrub
// alone. The findings are stored beside it, unless NamesDropped.
type Receipt struct {
	Version int       `json:"version"`
	Run     string    `json:"run"`
	Command string    `json:"command"`       // run, serve, begin, watch or verify
	Act     string    `json:"act,omitempty"` // what an operator did, in a run that is no scrub
	Machine Machine   `json:"machine,omitzero"`
	Job     string    `json:"job,omitempty"`
	Labels  Labels    `json:"labels,omitzero"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"` // zero until the scrub after the task

	Baseline string            `json:"baseline_digest"` // as --expect takes it
	Policy   string            `json:"policy_digest"`
	Versions map[string]string `json:"versions"`

	Program  string       `json:"program,omitempty"` // without its arguments, which may hold secrets
	Confined bool         `json:"confined,omitempty"`
	As       string       `json:"as,omitempty"` // the account of its view, if not the task user
	Fresh    bool         `json:"fresh,omitempty"`
	Reread   time.Time    `json:"baseline_read,omitzero"` // when a fresh task's baseline was last read
	Commands []Command    `json:"commands,omitempty"`
	Inputs   []Input      `json:"inputs,omitempty"`
	Exit     *int         `json:"exit,omitempty"`
	CutOff   string       `json:"cut_off,omitempty"` // why the task did not run to its own end
	Ceiling  string       `json:"ceiling,omitempty"` // the limit that stopped it
	Orphans  []string     `json:"orphans,omitempty"` // processes that run ended, until they are findings
	Notes    []string     `json:"notes,omitempty"`   // likewise, until they are warnings
	Outputs  *Outputs     `json:"outputs,omitempty"`
	Carried  []Carried    `json:"carried,omitempty"`
	Secrets  []Revocation `json:"secrets,omitempty"`
	Leaked   []string     `json:"leaked,omitempty"` // each --secret whose value was in the outputs, or in any command's evidence
	Result   JobResult    `json:"result,omitempty"` // of the job, from whoever ran it; absent if that is unknown
	Warm     *Warm        `json:"warm,omitempty"`
	From     *Snapshot    `json:"from_snapshot,omitempty"`
	Saved    *Snapshot    `json:"saved_snapshot,omitempty"`
	Evidence
	// Incomplete says what the receipt lacks of all that scrub sets out to record. Without it, the receipt is whole.
	Incomplete []string `json:"incomplete,omitempty"`

	Previous     *Link             `json:"previous,omitempty"` // in the chain of finished receipts
	Verdict      string            `json:"verdict,omitempty"`
	Idle         bool              `json:"idle,omitempty"` // serve scrubbed with no job to scrub after
	Observe      bool              `json:"observe,omitempty"`
	Residue      map[string]int    `json:"residue,omitempty"` // findings by kind
	Checks       map[string]string `json:"checks,omitempty"`  // results by name
	Gaps         []Allowance       `json:"gaps,omitempty"`    // what the policy lets go unseen
	Keeps        []Allowance       `json:"keeps,omitempty"`   // what it lets stay
	Transient    int               `json:"came_and_went,omitempty"`
	NamesDropped bool              `json:"names_dropped,omitempty"` // they are sealed, since the next task could have read them
}

// Machine is where a run began. Clones of one image may share Host and ID, but not Boot.
type Machine struct {
	Host string `json:"host,omitempty"`
	ID   string `json:"id,omitempty"`   // from /etc/machine-id
	Boot string `json:"boot,omitempty"` // new at each start of the machine, or of the container
}

// Allowance is an exception that the policy makes, so a clean verdict says nothing of it. It is
// in the policy's words, never a task's.
type Allowance struct {
	Name string `json:"name"`
	Why  string `json:"why"`
}

// Input is a folder that a task was given.
type Input struct {
	Path    string `json:"path"`
	Digest  string `json:"digest"`
	Files   int    `json:"files"`
	Changed bool   `json:"changed,omitempty"` // its digest was another after the task
}

// Outputs describes what a task left in $SCRUB_OUTPUT.
type Outputs struct {
	Path       string `json:"path,omitempty"` // empty once they are shipped or dropped
	Files      int    `json:"files"`
	Bytes      int64  `json:"bytes"`
	Incomplete string `json:"incomplete,omitempty"` // why they cannot be taken as whole
	Scan       string `json:"scan"`                 // the result of the scan for secrets
	Secrets    int    `json:"secrets,omitempty"`
	// Held names each --secret whose value the task put there. In a diff or a captured stream it is masked.
	Held []string `json:"held,omitempty"`
}

// Hold adds to Held.
func (o *Outputs) Hold(names ...string) {
	o.Held = slices.Compact(slices.Sorted(slices.Values(append(o.Held, names...))))
}

// Carried says which versions of a bundle a run restored and saved.
type Carried struct {
	Name     string `json:"name"`
	Restored int    `json:"restored,omitempty"`
	Saved    int    `json:"saved,omitempty"`
	Digest   string `json:"digest,omitempty"` // of the saved version, or else of the restored one
}

// JobResult is how a job ended.
type JobResult string

// The results.
const (
	JobSucceeded JobResult = "succeeded"
	JobFailed    JobResult = "failed"
	JobCancelled JobResult = "cancelled"
)

// Warm says which version of the warm folders a task began with, and what became of its changes.
type Warm struct {
	Used       int    `json:"used,omitempty"` // absent if it began cold
	UsedDigest string `json:"used_digest,omitempty"`
	Copied     bool   `json:"copied,omitempty"` // nothing could be mounted
	MaySave    bool   `json:"may_save"`

	Saved       int      `json:"saved,omitempty"`
	SavedDigest string   `json:"saved_digest,omitempty"`
	NotSaved    string   `json:"not_saved,omitempty"` // why
	LeftOut     []string `json:"left_out,omitempty"`  // the first few files that were not saved, each with its reason
}

// Snapshot is one that a task has started from, or was to save.
type Snapshot struct {
	Name    string `json:"name"`
	Version int    `json:"version,omitempty"`
	Digest  string `json:"digest,omitempty"` // absent if it was not saved

	Stale    string   `json:"stale,omitempty"`     // what had changed below it when the task started
	NotSaved string   `json:"not_saved,omitempty"` // why
	LeftOut  []string `json:"left_out,omitempty"`  // the first few files that held a secret
}

// Revocation is the fate of one --secret.
type Revocation struct {
	Name    string `json:"name"`
	Revoked bool   `json:"revoked"`
	Why     string `json:"why,omitempty"`
}

// BaselineChange is one change of the baseline.
type BaselineChange struct {
	At      time.Time `json:"at"`
	Command string    `json:"command"`
	What    string    `json:"what"`
	Digest  string    `json:"digest"` // of the baseline and the policy after it
	// Withdrawn are the files that have lost a credential or a login key by it.
	Withdrawn []string `json:"withdrawn,omitempty"`
}
