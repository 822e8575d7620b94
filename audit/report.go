package audit

import (
	"encoding/json"
	"slices"
	"time"
)

// Schema is the version of a Report's JSON.
const Schema = 1

// Verdict is a report's conclusion.
type Verdict string

// The verdicts.
const (
	Clean    Verdict = "clean"
	Dirty    Verdict = "dirty"
	Unproven Verdict = "unproven"
	Retire   Verdict = "retire"
)

// Report is what one command learned about a machine.
type Report struct {
	Run      string    `json:"run,omitempty"`     // the task that begin has opened
	Command  string    `json:"command,omitempty"` // audit, verify, dry-run, leakcheck, scan, survivors, ...
	User     string    `json:"user,omitempty"`
	Observe  bool      `json:"observe,omitempty"` // the policy forbids acting
	Started  time.Time `json:"started,omitzero"`
	Seconds  float64   `json:"seconds,omitempty"`
	Digest   string    `json:"digest,omitempty"`  // of baseline and policy, as --expect takes it
	Recorded time.Time `json:"recorded,omitzero"` // when the baseline was

	Findings  []Finding  `json:"findings"`
	Survivors []Survivor `json:"survivors"`
	Gaps      []Gap      `json:"gaps"`
	Checks    []Check    `json:"checks"`

	Warm *Warm `json:"warm,omitempty"` // of the task that has begun, or ended

	Retired  string   `json:"retired,omitempty"`  // why the machine must not be reused
	Warnings []string `json:"warnings,omitempty"` // true things that do not change the verdict
	Next     string   `json:"next,omitempty"`     // the next step, where the findings do not imply it

	// Keeps and AtRisk are for whoever approves a new baseline: what each of the
	// policy's globs protects now, and what the first scrub after it would remove.
	Keeps  []Match   `json:"keeps,omitempty"`
	AtRisk []Finding `json:"at_risk,omitempty"`
	// LeftOut and Unnamed are for the same reader: the traces of earlier tasks that are not
	// recorded, and the logins, instruction files and servers that are not until each is named.
	LeftOut []Finding `json:"left_out,omitempty"`
	Unnamed []Finding `json:"unnamed,omitempty"`

	// ForAnyone are those of the Warnings that hold nothing of a task's choosing, so they
	// may land in another team's log.
	ForAnyone []string `json:"-"`
}

// The commands that a Report or a Receipt may name.
const (
	AcceptCommand    = "baseline accept"
	AuditCommand     = "audit"
	ApplyCommand     = "apply"
	BeginCommand     = "begin"
	CheckCommand     = "baseline check"
	DismissCommand   = "dismiss"
	DryRunCommand    = "dry-run"
	FollowCommand    = "baseline follow"
	InitCommand      = "init"
	LeakcheckCommand = "leakcheck"
	PolicyCommand    = "baseline policy" // the part of an update that records a change of policy
	ProbeCommand     = "probe"
	RevertCommand    = "baseline revert"
	RunCommand       = "run"
	ScanCommand      = "scan"
	ServeCommand     = "serve"
	SurvivorsCommand = "survivors"
	UndoCommand      = "undo"
	UpdateCommand    = "baseline update"
	VerifyCommand    = "verify"
	WatchCommand     = "watch"
	WithdrawCommand  = "baseline withdraw"
)

// Match is what one of the policy's globs matches.
type Match struct {
	Glob  string   `json:"glob"`
	Paths []string `json:"paths"` // the first few
	Count int      `json:"count"`
}

// Survivor is something that is allowed to outlive a scrub.
type Survivor struct {
	Name string `json:"name"`
	Why  string `json:"why"`
}

// Gap is something that scrub cannot see. Unless the policy acknowledges it,
// the machine cannot be called clean.
type Gap struct {
	Name         string `json:"name"`
	Why          string `json:"why"`
	Acknowledged bool   `json:"acknowledged"`
}

// Result is how a check, or a row of one, ended.
type Result string

// The results. Only a row can be NotApplicable.
const (
	CheckPassed   Result = "passed"
	CheckFailed   Result = "failed"
	CheckUnproven Result = "unproven"
	NotApplicable Result = "not applicable"
)

// The names of the proof's checks.
const (
	BaselineCheck   = "baseline"
	BackToBackCheck = "back-to-back"
	GitleaksCheck   = "gitleaks"
	IsolationCheck  = "isolation"       // of a fresh task
	LimitCheck      = "limit behaviour" // of a probe
	UntestedCheck   = "not tested"      // of a probe
	HandoverCheck   = "handover"        // only if something that should have outlived a task was not saved
	LeakCheck       = "leaked secrets"  // only if what a task has handed back held the value of a --secret
	RevocationCheck = "revocation"      // only if a revocation or on_end has failed
)

// Check is one part of a proof.
type Check struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	Detail string `json:"detail,omitempty"`
	Rows   []Row  `json:"rows"`
}

// Row is one line of a check's evidence.
type Row struct {
	Name   string  `json:"name"`
	Result Result  `json:"result"`
	Detail string  `json:"detail,omitempty"`
	Marker *Marker `json:"marker,omitempty"` // in the back-to-back check
}

// Marker is the fate of one marker in the back-to-back test.
type Marker struct {
	Planted    bool `json:"planted"`
	SeenBefore bool `json:"seen_before"`
	SeenAfter  bool `json:"seen_after"`
}

// Verdict derives the conclusion: retire over dirty over unproven over clean.
// A report without a check is never clean.
func (r *Report) Verdict() Verdict {
	switch {
	case r.Retired != "":
		return Retire
	case slices.ContainsFunc(r.Findings, Finding.Remains),
		slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Result == CheckFailed }):
		return Dirty
	case len(r.Checks) == 0,
		slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Result != CheckPassed }),
		slices.ContainsFunc(r.Gaps, func(g Gap) bool { return !g.Acknowledged }):
		return Unproven
	}
	return Clean
}

// MarshalJSON adds the schema and the verdict, and writes empty lists as []. What
// it writes is Masked.
func (r Report) MarshalJSON() ([]byte, error) {
	type fields Report
	r = *r.Masked()
	r.Findings, r.Survivors, r.Gaps = orEmpty(r.Findings), orEmpty(r.Survivors), orEmpty(r.Gaps)
	r.Checks = orEmpty(slices.Clone(r.Checks))
	for i := range r.Checks {
		r.Checks[i].Rows = orEmpty(r.Checks[i].Rows)
	}
	return json.Marshal(struct {
		Schema  int     `json:"schema"`
		Verdict Verdict `json:"verdict"`
		fields
	}{Schema, r.Verdict(), fields(r)})
}

func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
