package audit

import "time"

// Health says whether a machine's enrolments are fit to take tasks. It rests on their
// records, and on no new look at the machine.
type Health struct {
	Schema  int          `json:"schema"`
	Healthy bool         `json:"healthy"` // there is an enrolment, and each is
	Users   []UserHealth `json:"users"`
}

// UserHealth is one enrolment's.
type UserHealth struct {
	User      string        `json:"user"`
	Healthy   bool          `json:"healthy"`
	Mode      string        `json:"mode,omitempty"`
	Digest    string        `json:"digest,omitempty"`
	Verdict   string        `json:"verdict,omitempty"` // of the last scrub
	Retired   string        `json:"retired,omitempty"` // why
	Phase     string        `json:"phase,omitempty"`   // of `scrub serve`, if that is running
	Checks    []HealthCheck `json:"checks"`
	Tasks     []OpenTask    `json:"tasks"`
	Workspace string        `json:"workspace,omitempty"` // the policy's first, or else the home
	Notes     []string      `json:"notes,omitempty"`     // true things that do not bear on Healthy
}

// OpenTask is a task that has begun, and has not been scrubbed away.
type OpenTask struct {
	Run      string    `json:"run"`
	Job      string    `json:"job,omitempty"`
	Labels   Labels    `json:"labels"`
	Started  time.Time `json:"started,omitzero"` // zero if its receipt is lost
	Holder   int       `json:"holder"`           // a process, or 0 for none
	Alive    bool      `json:"alive"`            // false once its holder has died
	Fresh    bool      `json:"fresh"`
	Confined bool      `json:"confined"`
	Running  bool      `json:"running"` // scrub is running a command in it
}

// HealthCheck is one thing that health rests on: wiring, boot, policy, verdict,
// revocation or retirement; or enrolment, if the records cannot be read.
type HealthCheck struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}
