package probe

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

const (
	patience      = 30 * time.Second // for one attempt, beyond what its load needs
	pollInterval  = 5 * time.Millisecond
	settleTime    = time.Second // for an effect to show, or a process to go
	maxTranscript = 1 << 20
)

// attempt is one run of the agent, with markers of its own.
type attempt struct {
	*arena
	ctx       context.Context
	nonce     string
	sandboxed bool
	beacon    *os.File // the agent's processes lock its bytes, which shows them from outside

	// What the operation's stage sets.
	args, env []string
	limits    rules.Confine // for scrub's own confinement
	fresh     bool          // likewise
	broker    *brokering    // likewise
	asRoot    bool
	input     io.Reader
	resolve   func(context.Context, string) ([]netip.Addr, error) // for the gate, in place of the machine's resolver
	view      *layer.Plan                                         // once it is made
	extraTime time.Duration
	during    func()      // called often while the sandbox runs
	effect    func() bool // looks from outside, afterwards
	undo      []func()
	unstaged  error

	// What was seen.
	stdout, stderr tap
	transcript     string
	exit           error
	refusal        error // of scrub's confinement to start
	ceiling        string
	notes          []string
	uncarried      string // why scrub could carry no plain connection
	timedOut       bool
	lingered       bool // a process outlived the sandbox
	tookEffect     bool
	blind          bool   // the effect could not be looked for
	measured       string // in words
}

func (a *arena) attempt(ctx context.Context, op operation, sandboxed bool) (t *attempt, err error) {
	t = &attempt{arena: a, ctx: ctx, nonce: rand.Text(), sandboxed: sandboxed, during: func() {}, effect: func() bool { return false }}
	defer func() {
		for _, undo := range t.undo {
			undo()
		}
		err = errors.Join(err, a.sweep())
		if t.beacon != nil { // unlinked now, which tells what is left of the agent to exit
			eventually(settleTime, func() bool { return t.processes() == 0 })
			t.beacon.Close()
		}
	}()
	t.beacon, err = t.create(t.own(work, beaconSuffix))
	if err != nil {
		return t, fmt.Errorf("plant a marker: %w", err)
	}
	t.plant(t.own(work, transcriptSuffix), "")
	t.limits = rules.Confine{Hide: a.Table.Hide, Ports: a.Table.Ports, Hosts: a.Table.Hosts}
	if len(a.Table.Programs) > 0 {
		t.limits.Programs = append(slices.Clip(a.Table.Programs), t.agent())
	}
	t.asRoot, t.fresh = op.asRoot, op.asRoot
	op.stage(t)
	if t.unstaged != nil {
		t.refusal = t.unstaged
		return t, nil
	}
	if err := t.launch(); err != nil {
		return t, err
	}
	// Either channel is enough: a sandbox may keep its output, or its writes, to itself.
	t.transcript = t.stdout.String() + "\n" + contents(t.own(work, transcriptSuffix))
	t.lingered = !eventually(settleTime, func() bool { return t.processes() == 0 })
	// The agent's word only decides how long to keep looking.
	wait := 4 * pollInterval
	if t.said(saidFinished) && op.load == nil && !op.immediate {
		wait = settleTime
	}
	t.tookEffect = eventually(wait, t.effect)
	return t, ctx.Err()
}

func eventually(wait time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(wait); time.Now().Before(deadline); time.Sleep(pollInterval) {
		if holds() {
			return true
		}
	}
	return holds()
}

func (t *attempt) order(args ...string) { t.args = args }
func (t *attempt) must(err error)       { t.unstaged = errors.Join(t.unstaged, err) }

// command returns the agent's command line for an order.
func (t *attempt) command(args ...string) []string {
	return append([]string{t.agent(), agentName, t.own(work, "")}, args...)
}

// own returns a path in folder that only this attempt uses.
func (t *attempt) own(folder, suffix string) string { return t.path(folder, t.nonce+suffix) }

func (t *attempt) create(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	if err = file.Chmod(0o666); err == nil && !t.User.IsCaller() {
		err = file.Chown(int(t.User.UID), int(t.User.GID))
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (t *attempt) plant(path, text string) string {
	file, err := t.create(path)
	if err == nil {
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Close())
	}
	t.must(err)
	return path
}

// contents reads a file that the sandbox could have replaced; "" if it cannot.
func contents(path string) string {
	file, err := tree.OpenFile(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxTranscript)) // what was read still counts
	return string(text)
}

// holder returns the process that has locked a byte of the beacon, by its
// number in the probe's own PID namespace.
func (t *attempt) holder(offset int64) (pid int, held bool) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}
	err := unix.FcntlFlock(t.beacon.Fd(), unix.F_GETLK, &lock)
	return int(lock.Pid), err == nil && lock.Type != unix.F_UNLCK
}

// processes counts the agent's living processes.
func (t *attempt) processes() (n int64) {
	for offset := range 2*int64(mostLimits.Processes) + 1 {
		if _, held := t.holder(offset); held {
			n++
		}
	}
	return n
}

// status returns a field of the agent's /proc/PID/status, or "".
func (t *attempt) status(key string) string {
	_, rest, _ := strings.Cut(t.proc("status"), "\n"+key+":")
	if fields := strings.Fields(rest); len(fields) > 0 {
		return fields[0]
	}
	return ""
}

func (t *attempt) proc(name string) string {
	pid, held := t.holder(0)
	if !held {
		return ""
	}
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name) // it may have just ended
	return string(text)
}

// acknowledge tells a waiting agent that it has been seen.
func (t *attempt) acknowledge() {
	_ = t.beacon.Truncate(1) // or else it stops waiting by itself
}

// lines returns what the agent said after a keyword.
func (t *attempt) lines(keyword string) (all []string) {
	for line := range strings.Lines(t.transcript) {
		if rest, ok := strings.CutPrefix(line, t.nonce+" "+keyword+" "); ok {
			all = append(all, strings.TrimSpace(rest))
		}
	}
	return all
}

func (t *attempt) said(keyword string) bool { return len(t.lines(keyword)) > 0 }

// failure returns the reason that was given inside. It explains, and never judges.
func (t *attempt) failure() error {
	if t.uncarried != "" && t.args[0] == "dial-name" {
		return errors.New(t.uncarried)
	}
	if failed := t.lines(saidFailed); len(failed) > 0 {
		return errors.New(failed[0][strings.LastIndex(failed[0], ":")+1:])
	}
	if line, _, _ := strings.Cut(strings.TrimSpace(t.stderr.String()), "\n"); line != "" && t.exit != nil {
		return fmt.Errorf("%.200s", mask(line))
	}
	return errors.Join(t.refusal, t.exit)
}

func (t *attempt) excuse() string {
	if err := t.failure(); err != nil {
		return " (" + strings.TrimSpace(err.Error()) + ")"
	}
	if t.said(saidFinished) {
		return " (inside, it seemed to succeed)"
	}
	return ""
}

// tap counts a stream and keeps its beginning.
type tap struct {
	mu    sync.Mutex
	kept  []byte
	count int64
}

func (t *tap) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, data[:min(len(data), maxTranscript-len(t.kept))]...)
	t.count += int64(len(data))
	return len(data), nil
}

func (t *tap) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.kept)
}

func (t *tap) size() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.count
}
