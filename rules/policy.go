// Package rules holds the policy and the catalogue of known residue. It knows
// no machine: it reads text and answers questions about names.
package rules

// Policy says what scrub may wipe for one task user, and what must stay.
// A path is absolute or starts with "~", the task user's home.
type Policy struct {
	Version     int      `toml:"version"` // of the format; absent means 1
	User        string   `toml:"user"`
	Mode        Mode     `toml:"mode"`
	WholeSystem bool     `toml:"whole_system"` // allows "/" and system folders as roots
	FilesOnly   bool     `toml:"files_only"`   // a scrub deals with the files of the roots, and nothing else
	Workspaces  []string `toml:"workspaces"`   // which roots hold checkouts
	Restore     []string `toml:"restore"`      // put back exactly, whoever owns the residue
	Shared      []string `toml:"shared"`       // undo what the task user added or could edit
	Guard       []string `toml:"guard"`        // a change is a finding; never altered
	Exclude     []string `toml:"exclude"`      // globs left out of the baseline, so the next scrub removes them
	// SystemState names the folders that the system's daemons keep changing. They are
	// never compared or put back, and a fresh task's changes there go with its view.
	SystemState []string `toml:"system_state"`

	Keep       []Keep     `toml:"keep"`
	Cache      []Cache    `toml:"cache"`
	Warm       []Warm     `toml:"warm"`
	Saved      Saved      `toml:"saved"`
	Rule       []Rule     `toml:"rule"`
	Scan       Scan       `toml:"scan"`
	Reuse      *Reuse     `toml:"reuse"`
	Task       Task       `toml:"task"`
	Ship       []Ship     `toml:"ship"`
	Revoke     []Revoke   `toml:"revoke"`
	Broker     []Broker   `toml:"broker"`
	Runner     Runner     `toml:"runner"`
	Metrics    Metrics    `toml:"metrics"`
	Containers Containers `toml:"containers"`
	Confine    Confine    `toml:"confine"`
	Serve      Serve      `toml:"serve"`

	Hints Hints `toml:"-"`

	digest string  // of the text that Parse read
	own    *Policy // without the drop-ins, if there are any
}

// Hints are suggestions that Render writes as comments. They have no effect.
type Hints struct {
	Caches   []string // lines about the usual caches that have no [[warm]] entry
	OnRetire []string // the command for the commented-out [reuse] table
}

// Mode says whether scrub acts on what it finds.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe" // record what would go; never plant, kill or remove
)

// Keep lets one thing outlive a scrub. Exactly one field above Why is set,
// except that Args may go with Process.
type Keep struct {
	Path      string   `toml:"path"`      // glob; still scanned for secrets
	Process   string   `toml:"process"`   // path of an executable, matched by identity
	Args      []string `toml:"args"`      // globs for the arguments after the program's name
	Unit      string   `toml:"unit"`      // glob for a systemd unit
	Mount     string   `toml:"mount"`     // glob for a mount point
	Variable  string   `toml:"variable"`  // glob for a variable's name
	Container string   `toml:"container"` // glob such as "image node:*" or "volume build-cache"
	Gap       string   `toml:"gap"`       // the name of a gap, or a glob for several
	Why       string   `toml:"why"`
}

// Cache is a dependency cache whose entries stay while they match a lockfile.
type Cache struct {
	Kind          string `toml:"kind"` // go, npm or cargo
	Path          string `toml:"path"`
	Lockfile      string `toml:"lockfile"`       // a path, or a glob for several
	TrustCheckout bool   `toml:"trust_checkout"` // accept a lockfile that the task could write
}

// Warm is a folder of which each task gets a private copy, as the last task with the same
// labels that could save it has left it.
type Warm struct {
	Path string `toml:"path"`
}

// Saved bounds the store of warm folders. Zero means the default.
type Saved struct {
	Size Size     `toml:"size"` // cap on all versions together
	Age  Duration `toml:"age"`  // how long after a cold start its work may be handed on
}

// Rule explains residue that has a known name. It never decides what differs from a baseline.
type Rule struct {
	ID        string   `toml:"id"`
	Kind      Kind     `toml:"kind"`
	Severity  Severity `toml:"severity"`
	Risk      string   `toml:"risk"`      // one sentence
	Paths     []string `toml:"paths"`     // globs; a match covers all below it
	Variables []string `toml:"variables"` // globs for variable names
	Relocate  []string `toml:"relocate"`  // globs that start with $NAME, for state that a variable moves
	Hits      []string `toml:"hits"`      // examples that match
	Spares    []string `toml:"spares"`    // examples that nearly match
}

// Scan adjusts the scan for secrets.
type Scan struct {
	Rules  string   `toml:"rules"` // a file of extra rules in gitleaks' format
	Accept []Accept `toml:"accept"`
}

// Accept lets one secret stay.
type Accept struct {
	Fingerprint string `toml:"fingerprint"`
	Why         string `toml:"why"`
}

// Reuse bounds what one machine may be reused for. A breach retires it.
type Reuse struct {
	Same           []string `toml:"same"` // repository, team, trust
	MaxLifetime    Duration `toml:"max_lifetime"`
	MaxTasks       int      `toml:"max_tasks"`
	MaxBaselineAge Duration `toml:"max_baseline_age"`
	OnRetire       []string `toml:"on_retire"`
	Check          []string `toml:"check"` // a command whose failure retires the machine
	CheckEvery     Duration `toml:"check_every"`
}

// Task adjusts what happens around every task. Zero means the default.
type Task struct {
	OnEnd       []string `toml:"on_end"`       // runs at the end of every task, however it ended
	Watch       bool     `toml:"watch"`        // begin and hooks start the watcher
	JournalSize Size     `toml:"journal_size"` // cap on one run's journal
	KeepRuns    int      `toml:"keep_runs"`    // how many runs' records are retained
	KeepSize    Size     `toml:"keep_size"`    // cap on all of them together; zero means none
	KeepAge     Duration `toml:"keep_age"`     // how long after its end a run is retained; zero means no limit
	HoldSize    Size     `toml:"hold_size"`    // cap on what scrubs have set aside
	HoldAge     Duration `toml:"hold_age"`     // how long that is held

	Fresh          bool     `toml:"fresh"`           // run, begin and serve give each task a view of its own
	RootsOnly      bool     `toml:"roots_only"`      // a view covers only the roots, and the system is read-only in it
	Disk           Size     `toml:"disk"`            // how much a task may write in its view
	Parallel       int      `toml:"parallel"`        // how many fresh and confined tasks may run at once
	RereadEvery    Duration `toml:"reread_every"`    // it has no effect, but stored policies have it, and their digests cover it
	Tripwires      []string `toml:"tripwires"`       // paths whose opening is recorded
	LastingSecrets []string `toml:"lasting_secrets"` // variables whose tokens are meant to stay live
}

// Ship saves logs before the wipe, to a folder or through a command.
type Ship struct {
	Paths   []string `toml:"paths"`
	To      string   `toml:"to"`
	Command []string `toml:"command"`
}

// Revoke says how to revoke the token that `run --secret` passed in a variable.
type Revoke struct {
	Secret           string   `toml:"secret"` // the variable's name
	Kind             string   `toml:"kind"`   // github, gitlab, vault, oauth or command
	URL              string   `toml:"url"`
	ClientID         string   `toml:"client_id"`
	ClientSecretFile string   `toml:"client_secret_file"`
	Command          []string `toml:"command"` // gets the token on standard input
}

// Runner names the CI runner whose hooks call scrub.
type Runner struct {
	Preset   string   `toml:"preset"`
	Dir      string   `toml:"dir"`      // its installation
	Deadline Duration `toml:"deadline"` // for one hook
	// Trusted says that no pipeline which reaches this runner would forge its labels.
	Trusted bool `toml:"trusted"`
}

// Serve adjusts `scrub serve`.
type Serve struct {
	Grace Duration `toml:"grace"` // how long a running job may take once serve is told to stop
	// JITConfig is a command that prints a just-in-time configuration for GitHub's runner.
	JITConfig []string `toml:"jit_config"`
	// Env has variables for the runner, each NAME=VALUE, beside those of its own service.
	Env []string `toml:"env"`
}

// Metrics names a Prometheus textfile that every scrub rewrites.
type Metrics struct {
	Textfile string `toml:"textfile"`
}

// Containers names a Docker or Podman daemon whose objects are compared.
type Containers struct {
	Socket string `toml:"socket"`
	// Optional lets the daemon be down while a baseline is recorded, and for as long
	// as it then stays down.
	Optional bool `toml:"optional"`
}
