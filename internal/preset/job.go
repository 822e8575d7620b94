package preset

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// The values of the trust label.
const (
	trustFork     = "fork"     // the code comes from outside the repository
	trustInternal = "internal" // it comes from someone who may push
)

// Job is the job that has called a hook.
type Job struct {
	scope.Job // what a scrub must leave alone for it
	ID        string
	Labels    audit.Labels
	Holder    int // the job is alive while this process is; 0 for none

	// Postponed, if set, says why the scrub must wait until the job is over.
	Postponed string
	// Late, if set, fails a job that was not gated before: the scrub takes its inputs.
	Late error
	// Misled, if set, fails a job at its gate for what an earlier job did to the runner.
	Misled error

	runner    *Runner
	event     Event
	getenv    func(string) string
	chain     []process // the hook's ancestors, nearest first
	repeats   bool      // the runner calls the gate several times, and ID cannot be guessed
	summary   string    // the file of GitHub's step summary
	heartbeat []process // Jenkins' loop that shows that the step is alive

	step        string            // as in a ticket
	origin      string            // tells its repository from another of the same name
	described   map[string]string // Buildkite's account of it
	trusted     bool              // the policy says that it forges nothing
	whyNotSave  string            // at the gate; empty if it may save warm folders
	restsOnFile bool              // that was judged by a file of the task user's
	result      audit.JobResult   // at its end
}

// Job describes the job of which the process caller has called a hook. Nothing that
// getenv returns can have anything spared outside the runner's layout.
func (r *Runner) Job(p *rules.Policy, event Event, caller int, getenv func(string) string) (*Job, error) {
	var apart []process
	if r.system().detaches {
		apart = r.daemonLineage()
	}
	j := r.newJob(p, append(lineage(caller), apart...))
	j.spareProcesses(apart)
	j.event, j.getenv, j.trusted = event, getenv, p.Runner.Trusted
	if err := r.system().job(j); err != nil {
		return nil, err
	}
	if len(apart) > 0 {
		j.Job.Holder = j.Holder
	}
	j.ID = label(j.ID)
	if name := r.system().step; name != "" {
		j.step = getenv(name)
	}
	j.Labels = audit.Labels{Repository: label(j.Labels.Repository), Team: label(j.Labels.Team), Trust: j.Labels.Trust}.
		With(map[string]string{audit.OriginLabel: label(j.origin)})
	if event.Start {
		j.whyNotSave = j.judgeSaving()
	} else {
		j.result = j.readResult()
	}
	return j, nil
}

// Ticket describes the job to the gate, which lets the ticket that is open through
// unchecked. An ID may be shared, as in a matrix, or guessed by the job before,
// so it alone is no ticket.
func (j *Job) Ticket() lifecycle.Ticket {
	t := lifecycle.Ticket{More: j.Labels, Job: j.ID, Step: j.step, Holder: j.Holder, SaveWarm: j.whyNotSave == "", WhyNotSave: j.whyNotSave}
	t.Repository, t.Team, t.Trust = j.Labels.Repository, j.Labels.Team, j.Labels.Trust
	if !j.repeats {
		t.Job += "#" + rand.Text()[:8]
	}
	return t
}

// Admitted reports whether the gate let this job in, and it has not ended.
func (j *Job) Admitted(open *ledger.Task) bool {
	return open != nil && (open.Job == j.ID || strings.HasPrefix(open.Job, j.ID+"#"))
}

// task returns the one that the gate has opened for this job, or nil.
func (j *Job) task(record *ledger.Record) *ledger.Task {
	if i := slices.IndexFunc(record.Tasks, j.Admitted); i >= 0 {
		return record.Tasks[i]
	}
	return nil
}

// Idle returns what a scrub from outside any job must spare for the runner to
// stay online.
func (r *Runner) Idle(p *rules.Policy) scope.Job {
	if r.Served {
		return r.Apart(p)
	}
	chain := r.daemonLineage()
	j := r.newJob(p, chain)
	j.spareProcesses(chain)
	if r.hasUpdated() || r.isUpdating(chain) { // the next job's gate records it
		return j.And(r.update(chain))
	}
	return j.Job
}

// Apart returns what a scrub must spare of the runner even while that is not running.
func (r *Runner) Apart(p *rules.Policy) scope.Job {
	return r.registration(p).And(scope.Job{Live: r.spared(p), Litter: r.litter()})
}

// Waiting returns what must be spared of a runner that has had no job. serve is the process that has started it.
func (r *Runner) Waiting(p *rules.Policy, serve int) scope.Job {
	below, _ := proc.Tree(serve) // one that is missed is a finding
	j := r.newJob(p, withArguments(below))
	j.spareProcesses(j.chain)
	r.system().own(j)
	for _, p := range j.chain {
		if output := p.getenv("SCRUB_OUTPUT"); pattern.Name("scrub-output-*", filepath.Base(output)) {
			j.spare(fs.ModeDir, "the $SCRUB_OUTPUT of the job to come", output)
		}
	}
	j.Live, j.Runner = append(j.Live, r.registered()...), nil
	return j.Job
}

func (r *Runner) litter() []string {
	if r.System == githubName {
		return []string{r.Work, r.Dir + "/_diag"}
	}
	return []string{r.Work}
}

// daemonLineage returns the process that waits for jobs, and its ancestors. It is
// older than anything that its jobs started, so only the oldest that looks like it counts.
func (r *Runner) daemonLineage() []process {
	if all := r.daemons(); len(all) > 0 {
		return lineage(all[0].PID)
	}
	return nil
}

// daemons returns the processes that look like that one, oldest first.
func (r *Runner) daemons() []process {
	daemon, uid := r.system().daemon, r.uid()
	if r.System == gitlabName {
		uid = owner(r.Dir)
	}
	return slices.DeleteFunc(processes(), func(p process) bool { return p.Dead || !daemon(r, p) || owner(p.path("")) != uid })
}

func (r *Runner) uid() string {
	u, err := account.Lookup(r.User)
	if err != nil {
		return "unknown"
	}
	return strconv.FormatUint(uint64(u.UID), 10)
}

func (j *Job) spareProcesses(all []process) {
	for _, p := range all {
		j.Processes = append(j.Processes, p.PID)
	}
}

func (r *Runner) newJob(p *rules.Policy, chain []process) *Job {
	j := &Job{runner: r, chain: chain, Job: r.Apart(p)}
	if len(chain) > 0 && !r.Served {
		r.system().own(j)
	}
	if daemon, ok := j.daemon(); ok {
		for _, p := range proc.Lineage(daemon.PID) {
			j.Runner = append(j.Runner, p.PID)
		}
	}
	return j
}

// outermost returns the oldest ancestor that passes the test. A job can imitate
// the runner only below it.
func (j *Job) outermost(test func(process) bool) (process, bool) {
	for _, p := range slices.Backward(j.chain) {
		if test(p) {
			return p, true
		}
	}
	return process{}, false
}

func (j *Job) daemon() (process, bool) {
	return j.outermost(func(p process) bool { return j.runner.system().daemon(j.runner, p) })
}

// inWork returns the real name of a path strictly below the work folder, and
// its parts below that folder. Any other path has no parts.
func (j *Job) inWork(path string) (string, []string) {
	for _, work := range []string{j.runner.WorkAlias, j.runner.Work} {
		if rest, ok := strings.CutPrefix(path, work+"/"); ok && work != "" && filepath.Clean(path) == path {
			return filepath.Join(j.runner.Work, rest), strings.Split(rest, "/")
		}
	}
	return "", nil
}

// spare keeps each of the paths that has this type, and nothing below it.
func (j *Job) spare(kind fs.FileMode, why string, paths ...string) {
	for _, path := range paths {
		if is(kind, path) {
			j.keep(pattern.Quote(path), why)
		}
	}
}

// spareTree keeps a folder with all that is in it.
func (j *Job) spareTree(why, path string) {
	if is(fs.ModeDir, path) {
		j.keep(pattern.Quote(path)+"/**", why)
	}
}

// spareNew keeps a folder, and those of its entries that were not yet there at
// a moment. Without a moment it keeps them all. The runner adds entries at any
// time, so it is the old ones that are named.
func (j *Job) spareNew(why, path string, since time.Time) {
	if !is(fs.ModeDir, path) {
		return
	}
	j.keep(pattern.Quote(path)+"/*", why)
	j.pin(path)
	open := j.held(path, "*")
	for _, entry := range matching(path, "*") {
		if made := birth(entry); !made.IsZero() && made.Before(since) && !slices.Contains(open, entry) {
			j.Stale = append(j.Stale, entry)
		}
	}
}

func (j *Job) keep(glob, why string) {
	if !slices.ContainsFunc(j.Live, func(k rules.Keep) bool { return k.Path == glob }) {
		j.Live = append(j.Live, rules.Keep{Path: glob, Why: why})
	}
}

func (j *Job) pin(path string) {
	if is(fs.ModeDir, path) {
		j.Pinned = append(j.Pinned, path)
	}
}

// held returns the files in a folder that match a pattern and that an ancestor has open.
func (j *Job) held(dir, glob string) []string {
	var paths []string
	for _, p := range j.chain {
		for _, path := range p.openFiles() {
			if filepath.Dir(path) == dir && pattern.Name(glob, filepath.Base(path)) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// temps returns the folders in which the runner makes temporary files.
func (j *Job) temps() []string {
	dirs := []string{"/tmp"}
	if daemon, ok := j.daemon(); ok {
		if dir := daemon.getenv("TMPDIR"); filepath.IsAbs(dir) && filepath.Clean(dir) != "/tmp" {
			dirs = append(dirs, filepath.Clean(dir))
		}
	}
	return dirs
}

// readFile reads a file that the job could have replaced. It follows no link. A served
// job may have a view of its own, so the file is read as its hook sees it.
func (j *Job) readFile(path string) ([]byte, error) {
	open := tree.OpenFile
	if j.runner.Served && len(j.chain) > 0 {
		open = func(path string) (*os.File, error) { return tree.OpenFileIn(j.chain[0].path("root"), path) }
	}
	f, err := open(path)
	if err != nil {
		return nil, err
	}
	return readAll(f)
}

func trust(fork bool) string {
	if fork {
		return trustFork
	}
	return trustInternal
}
