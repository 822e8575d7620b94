// Package scrub puts a reused Linux machine back to its baseline between tasks,
// and proves that nothing carried over. It alone destroys what it did not create.
//
// Propose and Proposal.Enrol record a clean machine. Open returns the Machine
// of an enrolment; its Audit looks, and its Verify wipes and proves.
package scrub

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// ErrNoBaseline means that the machine is not enrolled.
var ErrNoBaseline = errors.New("no baseline")

// Options name an enrolment, and say how to treat it.
type Options struct {
	User   string // the task user; may be empty when only one is enrolled
	Policy string // the policy's file, if not the usual one
	State  string // the folder of the baseline and the records, if not the usual one
	Expect string // if set, Open fails unless this is the Machine's Digest

	// Environ is the environment that the next task would inherit. If it is nil,
	// variables are not compared.
	Environ []string
	// Spare, Live and Pinned describe a job that is running: its processes, paths
	// that it needs, and folders that may be emptied but must stay.
	Spare  []int
	Live   []rules.Keep
	Pinned []string
	Lapsed []string // paths that Live matches, though they are an earlier job's

	ReadOnly bool           // take no lock, and refuse whatever would change something
	Progress func(Progress) // called a few times a second during long work, and once with Done
}

// Machine is one task user's enrolment. It is not for concurrent use.
type Machine struct {
	options    Options
	user       *account.User
	policy     *rules.Policy
	policyFile string
	store      *state.Dir
	baseline   *state.Manifest
	boot       *state.Manifest // nil if there is none; it may be of an earlier boot

	hashedAll bool // the stamps in memory were all learned by this process
	rehearsal bool // only the files of the roots count; see Rehearse
	// undoFiles is tree.Undo, except where a test sabotages the wipe.
	undoFiles fileUndoer
}

// Open loads an enrolment and, unless it is opened read-only, locks it until Close.
func Open(o Options) (*Machine, error) {
	m, err := locate(o)
	if err != nil {
		return nil, err
	}
	if err := m.load(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Machine) load() (err error) {
	if !m.store.Has(state.Baseline) {
		return m.notEnrolled()
	}
	if !m.options.ReadOnly {
		if err := m.store.Lock(); err != nil {
			return err
		}
	}
	if m.baseline, err = m.store.Load(state.Baseline); err != nil {
		return err
	}
	if err := m.adoptUser(m.baseline.User); err != nil {
		return err
	}
	if m.user.UID == 0 && m.baseline.Home != "" { // a task may have edited /etc/passwd
		m.user.Home = m.baseline.Home
	}
	if err := m.checkCustody(); err != nil {
		return err
	}
	if m.user.UID == 0 && m.store.Locked() {
		m.store.Reclaim()
		reclaimPolicy(m.policyFile)
	}
	if err := m.readPolicy(); errors.Is(err, fs.ErrNotExist) {
		return fault.New("put it back, or name it with --policy", "the policy %s is missing, so nothing was done", m.policyFile)
	} else if err != nil {
		return err
	}
	if want := strings.ToLower(strings.TrimSpace(m.options.Expect)); m.options.Expect != "" && want != m.Digest() {
		return fault.New("if the change was not yours, discard this machine; `scrub baseline show` prints the digest",
			"baseline and policy have digest %s, not the expected one, so nothing was done", m.Digest())
	}
	return m.loadBoot()
}

func (m *Machine) loadBoot() error {
	if !m.store.Has(state.Boot) {
		return nil
	}
	boot, err := m.store.Load(state.Boot)
	if err != nil {
		return fault.New("remove "+m.store.Path(string(state.Boot))+", reboot and run `scrub baseline boot`", "%w", err)
	}
	m.boot = boot
	return nil
}

// Close releases the lock.
func (m *Machine) Close() { m.store.Unlock() }

// Policy returns the policy, which the caller must not change.
func (m *Machine) Policy() *rules.Policy { return m.policy }

// User returns the task user's name.
func (m *Machine) User() string { return m.user.Name }

// StateDir returns the folder of the baseline and the records.
func (m *Machine) StateDir() string { return m.store.Path("") }

// PolicyFile returns the path of the policy.
func (m *Machine) PolicyFile() string { return m.policyFile }

// Digest identifies the baseline together with the meaning of the policy.
func (m *Machine) Digest() string {
	sum := sha256.Sum256([]byte(m.baseline.Digest + m.policy.Digest()))
	return hex.EncodeToString(sum[:])
}

// Recorded returns when the baseline was recorded.
func (m *Machine) Recorded() time.Time { return m.baseline.Recorded }

// Roots returns the absolute paths of all roots, guarded ones too.
func (m *Machine) Roots() []string { return rootPaths(m.baseline.Roots) }

// LoginEnv returns the task user's recorded login environment.
func (m *Machine) LoginEnv() []string { return slices.Clone(m.baseline.Login) }

// Trusted reports whether tasks are unable to alter scrub's policy and state.
func (m *Machine) Trusted() bool { return m.distrust() == "" }

// distrust says why a hostile task could edit scrub itself, or returns "".
func (m *Machine) distrust() string {
	switch {
	case m.user.UID == 0:
		return "tasks run as root"
	case os.Geteuid() != 0:
		return "scrub runs as the task user"
	case len(m.baseline.Privileges) > 0:
		return "tasks can become root (" + strings.Join(m.baseline.Privileges, ", ") + ")"
	}
	return ""
}

// thisBoot returns the record that describes the present boot, or nil.
func (m *Machine) thisBoot() *state.Manifest {
	switch now := surface.Boot(); {
	case m.baseline.Boot == now:
		return m.baseline
	case m.boot != nil && m.boot.Boot == now && m.boot.Base == m.baseline.Digest:
		return m.boot
	}
	return nil
}

// mayChange refuses to act on a machine that was opened to look at.
func (m *Machine) mayChange() error {
	if !m.store.Locked() {
		return fault.New("open it without read-only", "the enrolment is open read-only, so nothing was changed")
	}
	return nil
}

func (m *Machine) observing() bool { return m.policy.Mode == rules.Observe }

func (m *Machine) access() tree.Access { return tree.Access{User: m.user} }

func rootPaths(roots []tree.Root) []string {
	paths := make([]string, len(roots))
	for i, root := range roots {
		paths[i] = root.Path
	}
	return paths
}
