package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
)

// The folders of the state folder that hold what tasks leave, and the names
// within one run's folder.
const (
	RunsFolder      = "runs"
	BundlesFolder   = "bundles"
	UnshippedFolder = "unshipped"

	ReceiptFile       = "receipt.json"
	ReportFile        = "report.json"
	JournalFile       = "journal.jsonl"
	OutputsFolder     = "outputs"
	IncompleteOutputs = "outputs.incomplete"
)

// Receipt is the record of one run: a task and the scrub after it, or a scrub
// alone. The findings are beside it, in ReportFile, unless NamesDropped.
type Receipt struct {
	Version int       `json:"version"`
	Run     string    `json:"run"`
	Command string    `json:"command"` // run, begin, watch or verify
	Job     string    `json:"job,omitempty"`
	Labels  Labels    `json:"labels,omitzero"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"` // zero until the scrub after the task

	Baseline string            `json:"baseline_digest"` // as --expect takes it
	Policy   string            `json:"policy_digest"`
	Versions map[string]string `json:"versions"`

	Program  string       `json:"program,omitempty"` // without its arguments, which may hold secrets
	Confined bool         `json:"confined,omitempty"`
	Inputs   []Input      `json:"inputs,omitempty"`
	Exit     *int         `json:"exit,omitempty"`
	CutOff   string       `json:"cut_off,omitempty"` // why the task did not run to its own end
	Ceiling  string       `json:"ceiling,omitempty"` // the limit that stopped it
	Orphans  []string     `json:"orphans,omitempty"` // processes that run ended, until they are findings
	Notes    []string     `json:"notes,omitempty"`   // likewise, until they are warnings
	Outputs  *Outputs     `json:"outputs,omitempty"`
	Carried  []Carried    `json:"carried,omitempty"`
	Secrets  []Revocation `json:"secrets,omitempty"`

	Verdict      string            `json:"verdict,omitempty"`
	Observe      bool              `json:"observe,omitempty"`
	Residue      map[string]int    `json:"residue,omitempty"` // findings by kind
	Checks       map[string]string `json:"checks,omitempty"`  // results by name
	Transient    int               `json:"came_and_went,omitempty"`
	NamesDropped bool              `json:"names_dropped,omitempty"` // the next task could have read them
}

// Input is a folder that a task was given.
type Input struct {
	Path   string `json:"path"`
	Digest string `json:"digest"`
	Files  int    `json:"files"`
}

// Outputs describes what a task left in $SCRUB_OUTPUT.
type Outputs struct {
	Path       string `json:"path,omitempty"` // empty once they are shipped or dropped
	Files      int    `json:"files"`
	Bytes      int64  `json:"bytes"`
	Incomplete string `json:"incomplete,omitempty"` // why they cannot be taken as whole
	Scan       string `json:"scan"`                 // the result of the scan for secrets
	Secrets    int    `json:"secrets,omitempty"`
}

// Carried says which versions of a bundle a run restored and saved.
type Carried struct {
	Name     string `json:"name"`
	Restored int    `json:"restored,omitempty"`
	Saved    int    `json:"saved,omitempty"`
	Digest   string `json:"digest,omitempty"` // of the saved version, or else of the restored one
}

// Revocation is the fate of one --secret.
type Revocation struct {
	Name    string `json:"name"`
	Revoked bool   `json:"revoked"`
	Why     string `json:"why,omitempty"`
}

// Release is scrub's version, for receipts. A program that knows it sets it at start-up.
var Release = "unknown"

// NewReceipt starts a receipt, with the digests and versions that it is made under.
func NewReceipt(command, baseline, policy string) *Receipt {
	versions := map[string]string{"scrub": Release, "go": runtime.Version()}
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		versions["kernel"] = unix.ByteSliceToString(system.Release[:])
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/zricethezav/gitleaks/v8" {
				versions["gitleaks"] = module.Version
			}
		}
	}
	return &Receipt{Command: command, Started: time.Now().UTC(), Baseline: baseline, Policy: policy, Versions: versions}
}

// RunPath returns the path of a name in a run's folder, or of the folder
// itself if name is empty.
func RunPath(dir, run, name string) string { return filepath.Join(dir, RunsFolder, run, name) }

// LiveJournal returns the path of the open task's journal, or "" if it has none.
func LiveJournal(dir string) string {
	t, err := ReadTask(dir)
	if err != nil || t.Open == nil {
		return ""
	}
	path := RunPath(dir, t.Open.Run, JournalFile)
	if _, err := os.Lstat(path); err != nil {
		return ""
	}
	return path
}

// Runs lists the retained runs, oldest first.
func Runs(dir string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(dir, RunsFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var runs []string
	for _, entry := range entries {
		if entry.IsDir() && validRun(entry.Name()) {
			runs = append(runs, entry.Name())
		}
	}
	slices.SortFunc(runs, func(a, b string) int { return runNumber(a) - runNumber(b) })
	return runs, nil
}

// FindRun resolves what a person calls a run: its number, or "last".
func FindRun(dir, name string) (string, error) {
	runs, err := Runs(dir)
	if err != nil {
		return "", err
	}
	for _, run := range slices.Backward(runs) {
		if name == "last" || runNumber(name) == runNumber(run) {
			return run, nil
		}
	}
	return "", fault.New("`scrub log` lists the runs that are retained", "there is no run %q", name)
}

// NewRun gives the receipt the next number, and stores it in a new folder.
func NewRun(dir string, r *Receipt) error {
	runs, err := Runs(dir)
	if err != nil {
		return err
	}
	next := 1
	if len(runs) > 0 {
		next += runNumber(runs[len(runs)-1])
	}
	for ; ; next++ { // past anything that a stranger has put in the way
		r.Run = runName(next)
		if _, err := os.Lstat(RunPath(dir, r.Run, "")); err != nil {
			return WriteReceipt(dir, r)
		}
	}
}

// ReadReceipt reads one run's receipt.
func ReadReceipt(dir, run string) (*Receipt, error) {
	r := &Receipt{}
	if err := ReadRecord(RunPath(dir, run, ReceiptFile), r); err != nil {
		return nil, err
	}
	r.Run = run
	return r, nil
}

// WriteReceipt replaces a run's receipt: durably if there was a task.
func WriteReceipt(dir string, r *Receipt) error {
	r.Version = RecordVersion
	if err := os.MkdirAll(RunPath(dir, r.Run, ""), 0o700); err != nil {
		return err
	}
	path := RunPath(dir, r.Run, ReceiptFile)
	if r.Command != "verify" {
		return WriteRecord(path, r)
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return Jot(path, data)
}

// Receipts reads the retained receipts, oldest first. The error names those
// that could not be read; the others are returned with it.
func Receipts(dir string) ([]*Receipt, error) {
	runs, err := Runs(dir)
	var receipts []*Receipt
	for _, run := range runs {
		r, failure := ReadReceipt(dir, run)
		if failure == nil {
			receipts = append(receipts, r)
		} else if !errors.Is(failure, fs.ErrNotExist) { // being made, or being pruned
			err = errors.Join(err, failure)
		}
	}
	return receipts, err
}

func runName(number int) string { return fmt.Sprintf("%06d", number) }

func runNumber(name string) int {
	if n, err := strconv.ParseUint(name, 10, 48); err == nil {
		return int(n)
	}
	return 0
}

func validRun(name string) bool { return runNumber(name) > 0 && name == runName(runNumber(name)) }
