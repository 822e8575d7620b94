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

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/atomicfile"
)

// The folders of the state folder that hold what tasks leave, and the names
// within one run's folder.
const (
	RunsFolder      = "runs"
	UnshippedFolder = "unshipped"
	ViewsFolder     = "views"
	HeldFolder      = "held"
	TrashFolder     = "trash"
	SavedFolder     = "saved"

	ReceiptFile       = "receipt.json"
	ReportFile        = "report.json"
	EventsFile        = "events.jsonl"
	NeedlesFile       = "needles.json" // of its secrets, while its task is open
	JournalFile       = "journal.jsonl"
	OutputsFolder     = "outputs"
	IncompleteOutputs = "outputs.incomplete"
	SealedOutputs     = "outputs.age" // an archive of those two and the evidence, where tasks could read them
	EvidenceFolder    = "evidence"    // diffs, collected files and captured streams
	UnsavedLayers     = "layers"      // of a view from which not all could be saved
)

// Release is scrub's version, for receipts. A program that knows it sets it at start-up.
var Release = "unknown"

// NewReceipt starts a receipt, with the digests and versions that it is made under.
func NewReceipt(command, baseline, policy string) *audit.Receipt {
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
	return &audit.Receipt{Command: command, Started: time.Now().UTC(), Baseline: baseline, Policy: policy, Versions: versions}
}

// RunPath returns the path of a name in a run's folder, or of the folder
// itself if name is empty.
func RunPath(dir, run, name string) string { return filepath.Join(dir, RunsFolder, run, name) }

// Runs lists the retained runs, in the order in which they began.
func Runs(dir string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(dir, RunsFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var runs []string
	for _, entry := range entries {
		if entry.IsDir() && ValidRun(entry.Name()) {
			runs = append(runs, entry.Name())
		}
	}
	slices.SortFunc(runs, func(a, b string) int { return runNumber(a) - runNumber(b) })
	return runs, nil
}

// RunsByEnd lists the retained runs in the order in which they were sealed. One that never
// was comes before the first of those that began after it, and never after the last to end.
func RunsByEnd(dir string) ([]string, error) {
	unsealed, err := Runs(dir)
	if err != nil {
		return nil, err
	}
	c := At(dir).readChain()
	links := slices.Concat(c.Leaving, c.Older, c.Sealed)
	present, listed := setOf(unsealed), digestsOf(links)
	unsealed = slices.DeleteFunc(unsealed, func(run string) bool {
		_, known := listed[run]
		return known
	})
	var runs []string
	for i, link := range links {
		leaving, last := i < len(c.Leaving), i == len(links)-1
		if leaving && !present[link.Run] {
			continue
		}
		for len(unsealed) > 0 && (last || runNumber(unsealed[0]) < runNumber(link.Run)) {
			runs, unsealed = append(runs, unsealed[0]), unsealed[1:]
		}
		runs = append(runs, link.Run)
	}
	return append(runs, unsealed...), nil
}

// FindRun resolves what a person calls a run: its number, or "last".
func FindRun(dir, name string) (string, error) {
	runs, err := Runs(dir)
	if err != nil {
		return "", err
	}
	if name == "last" && len(runs) > 0 {
		return lastRun(dir, runs), nil
	}
	if i := slices.IndexFunc(runs, func(run string) bool { return SameRun(name, run) }); i >= 0 {
		return runs[i], nil
	}
	return "", fault.New("`scrub log` lists the runs that are retained", "there is no run %q", name)
}

// lastRun returns the task or scrub that ended last, unless the newest has begun since. It is an
// operator's act only if there is nothing else.
func lastRun(dir string, runs []string) string {
	newest, r := lastBesideActs(dir, runs)
	if newest == "" {
		return runs[len(runs)-1]
	}
	var sealed []string
	for _, link := range At(dir).readChain().Sealed {
		sealed = append(sealed, link.Run)
	}
	_, head := lastBesideActs(dir, sealed)
	if head == nil || r == nil || r.Previous == nil && r.Started.After(head.Ended) {
		return newest
	}
	return head.Run
}

// lastBesideActs returns the last of some runs that is no act, and its receipt if that can be read.
func lastBesideActs(dir string, runs []string) (string, *audit.Receipt) {
	for _, run := range slices.Backward(runs) {
		if r, err := ReadReceipt(dir, run); err != nil || r.Act == "" {
			return run, r
		}
	}
	return "", nil
}

// NewRun gives the receipt a number that no run has had, and stores it in a new folder.
func NewRun(dir string, r *audit.Receipt) error {
	runs, err := Runs(dir)
	if err != nil {
		return err
	}
	next := runNumber(At(dir).readChain().Highest) + 1
	if len(runs) > 0 {
		next = max(next, runNumber(runs[len(runs)-1])+1)
	}
	for exists(RunPath(dir, runName(next), "")) { // a task has put something in the way
		next++
	}
	r.Run = runName(next)
	err = WriteReceipt(dir, r)
	if err != nil {
		_ = os.Remove(RunPath(dir, r.Run, "")) // an empty folder would pass for a run
	}
	return err
}

// Stillborn lists the runs that a crash has left before their first receipt was in place.
func (d *Dir) Stillborn() (runs []string) {
	all, _ := Runs(d.path) // what cannot be listed cannot be removed
	c := d.readChain()
	listed := digestsOf(c.Drafts, c.Leaving, c.Older, c.Sealed)
	for _, run := range all {
		if _, known := listed[run]; known {
			continue
		}
		entries, err := os.ReadDir(RunPath(d.path, run, "") + "/") // the slash keeps a pipe from being opened
		draft := func(e os.DirEntry) bool { return e.Name() == ReceiptFile+atomicfile.Suffix }
		if err == nil && len(slices.DeleteFunc(entries, draft)) == 0 {
			runs = append(runs, run)
		}
	}
	return runs
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// ReadReceipt reads one run's receipt.
func ReadReceipt(dir, run string) (*audit.Receipt, error) {
	r := &audit.Receipt{}
	if err := ReadRecord(RunPath(dir, run, ReceiptFile), r); err != nil {
		return nil, err
	}
	r.Run = run
	return r, nil
}

// WriteReceipt replaces a run's receipt: durably if there was a task.
func WriteReceipt(dir string, r *audit.Receipt) error {
	r.Version = RecordVersion
	if err := os.MkdirAll(RunPath(dir, r.Run, ""), 0o700); err != nil {
		return err
	}
	path := RunPath(dir, r.Run, ReceiptFile)
	if r.Command != audit.VerifyCommand {
		return WriteRecord(path, r)
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.WriteNoSync(path, FileMode, append(data, '\n'))
}

// Receipts reads the retained receipts, in the order of Runs. The error names those
// that could not be read; the others are returned with it.
func Receipts(dir string) ([]*audit.Receipt, error) {
	runs, err := Runs(dir)
	var receipts []*audit.Receipt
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

// ValidRun reports whether a name is that of a run.
func ValidRun(name string) bool { return runNumber(name) > 0 && name == runName(runNumber(name)) }

// SameRun reports whether what a person calls a run is this one.
func SameRun(name, run string) bool { return runNumber(name) == runNumber(run) }

// ViewPath returns the folder of a view.
func (d *Dir) ViewPath(name string) string { return filepath.Join(d.path, ViewsFolder, name) }
