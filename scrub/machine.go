package scrub

import (
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/rules"
)

// ErrNoBaseline means that the machine is not enrolled.
var ErrNoBaseline = enrolment.ErrNoBaseline

// Options name an enrolment, and say how to treat it.
type Options struct {
	User   string // the task user; may be empty when only one is enrolled
	Policy string // the policy's file, if not the usual one
	State  string // the folder of the baseline and the records, if not the usual one
	Expect string // if set, Open fails unless this is the Machine's Digest

	// Environ is the environment that the next task would inherit. If it is nil,
	// variables are not compared.
	Environ []string
	// Live names paths that stay although the policy does not keep them, such as the caller's own log.
	Live []rules.Keep
	// Outputs are files outside the roots that the caller is going to write, and that are no task's change to the system.
	Outputs []string
	// PortableFingerprints has Scan give short secrets the fingerprints that hold on every machine.
	// Whoever reads one can test guesses at the secret against it.
	PortableFingerprints bool

	ReadOnly bool             // take no lock, and refuse whatever would change something
	Progress func(Progress)   // called a few times a second during long work, and once with Done
	Waiting  func(why string) // hears that a task has to wait for others
}

// Progress says how far a long step has come.
type Progress struct {
	Step         string
	Files, Bytes int64
	Done         bool
}

func (o Options) internal() enrolment.Options {
	options := enrolment.Options{
		User: o.User, Policy: o.Policy, State: o.State, Expect: o.Expect, Environ: o.Environ, ReadOnly: o.ReadOnly,
		Job: scope.Job{Live: o.Live}, Outputs: o.Outputs,
	}
	if o.Progress != nil {
		options.Progress = func(p enrolment.Progress) { o.Progress(Progress(p)) }
	}
	return options
}

func (o Options) sparingIdle() enrolment.Options { return preset.SparingIdle(o.internal()) }

// Locate returns the options with User, Policy and State filled in. It takes no
// lock and needs no baseline.
func Locate(o Options) (Options, error) {
	site, err := enrolment.Locate(o.internal())
	if err == nil {
		o.User, o.Policy, o.State = site.User.Name, site.PolicyFile, site.StateDir()
	}
	return o, err
}

// Machine is one task user's enrolment. It is not for concurrent use.
type Machine struct {
	e *enrolment.Enrolment
}

// Open loads an enrolment and, unless it is opened read-only, locks it until Close.
func Open(o Options) (*Machine, error) {
	return machineOf(enrolment.Open(o.sparingIdle()))
}

func machineOf(e *enrolment.Enrolment, err error) (*Machine, error) {
	if err != nil {
		return nil, err
	}
	return &Machine{e}, nil
}

// become takes over a changed enrolment, if there is one.
func (m *Machine) become(e *enrolment.Enrolment, err error) error {
	if e != nil {
		m.e = e
	}
	return err
}

func (m *Machine) controller() *lifecycle.Controller { return lifecycle.Of(m.e) }

// Close releases the lock.
func (m *Machine) Close() { m.e.Close() }

// Policy returns the policy, which the caller must not change.
func (m *Machine) Policy() *rules.Policy { return m.e.Policy }

// User returns the task user's name.
func (m *Machine) User() string { return m.e.User.Name }

// StateDir returns the folder of the baseline and the records.
func (m *Machine) StateDir() string { return m.e.StateDir() }

// PolicyFile returns the path of the policy.
func (m *Machine) PolicyFile() string { return m.e.PolicyFile }

// Digest identifies the baseline together with the meaning of the policy.
func (m *Machine) Digest() string { return m.e.Digest() }

// Recorded returns when the baseline was recorded.
func (m *Machine) Recorded() time.Time { return m.e.Baseline.Recorded }

// Roots returns the absolute paths of all roots, guarded ones too.
func (m *Machine) Roots() []string { return m.e.Roots() }

// Trusted reports whether tasks are unable to alter scrub's policy and state.
func (m *Machine) Trusted() bool { return m.e.Trusted() }

// Ignorer returns a function that reports whether a path is kept, a cache or
// scrub's own. Any goroutine may call it.
func (m *Machine) Ignorer() func(path string) bool { return m.e.Ignorer() }
