package scrub

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Where root keeps policies and state, a file and a folder for each task user.
const (
	systemPolicies = "/etc/scrub"
	systemState    = "/var/lib/scrub"
)

// enrolledUsers lists those that root has enrolled in the usual place.
func enrolledUsers() (names []string) {
	entries, _ := os.ReadDir(systemState) // none, if it is missing
	for _, entry := range entries {
		if state.At(filepath.Join(systemState, entry.Name())).Has(state.Baseline) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// locate works out whose enrolment is meant, and where it lies. The working
// directory and the environment, which a task may have chosen, play no part.
func locate(o Options) (m *Machine, err error) {
	m = &Machine{options: o, undoFiles: tree.Undo}
	name := o.User
	if name == "" {
		if name, err = impliedUser(o); err != nil {
			return nil, err
		}
	}
	if name == "" {
		m.user, err = account.Current()
	} else {
		m.user, err = account.Lookup(name)
	}
	if err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 && !m.user.IsCaller() {
		return nil, fault.New("run scrub as root, or as "+m.user.Name, "only root can act for another user")
	}
	folder := filepath.Join(m.user.Home, ".local/state/scrub")
	if os.Geteuid() == 0 {
		folder = filepath.Join(systemState, m.user.Name)
	}
	m.store = state.At(resolved(cmp.Or(o.State, folder)))
	m.placePolicy()
	return m, nil
}

// Locate returns the options with User, Policy and State filled in. It takes no
// lock and needs no baseline.
func Locate(o Options) (Options, error) {
	m, err := locate(o)
	if err != nil {
		return o, err
	}
	o.User, o.Policy, o.State = m.user.Name, m.policyFile, m.StateDir()
	return o, nil
}

func (m *Machine) placePolicy() {
	file := m.store.Path(state.PolicyName)
	if os.Geteuid() == 0 {
		file = filepath.Join(systemPolicies, m.user.Name+".toml")
	}
	m.policyFile = resolved(cmp.Or(m.options.Policy, file))
}

// impliedUser returns "" for the caller.
func impliedUser(o Options) (string, error) {
	if o.Policy != "" {
		if policy, err := parsePolicyFile(o.Policy); err == nil && policy.User != "" {
			return policy.User, nil
		}
	}
	if os.Geteuid() != 0 || o.State != "" {
		return "", nil
	}
	switch names := enrolledUsers(); len(names) {
	case 0:
		return "", nil
	case 1:
		return names[0], nil
	default:
		return "", fault.New("name one with --user", "several users are enrolled: %s", strings.Join(names, ", "))
	}
}

// adoptUser settles on the user that a baseline or a policy names.
func (m *Machine) adoptUser(name string) (err error) {
	if name == "" || name == m.user.Name {
		return nil
	}
	user, err := account.Lookup(name)
	switch {
	case err != nil:
		return err
	case user.UID == m.user.UID:
		return nil
	case m.options.User != "" || m.policy != nil || os.Geteuid() != 0:
		return fault.New("give each user a policy and a state folder of its own", "this policy or baseline is for user %s, not %s", name, m.user.Name)
	}
	m.user = user
	m.placePolicy()
	return nil
}

// resolved returns an absolute path without links, as far as it exists.
func resolved(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolved(parent), filepath.Base(path))
	}
	return path
}

func (m *Machine) notEnrolled() error {
	if _, err := os.Lstat(m.store.Path(string(state.Baseline))); errors.Is(err, fs.ErrPermission) {
		return fault.New("run scrub as its owner, or give it back its mode, 700", "%s cannot be read, so nothing was done", m.StateDir())
	}
	cure := "record one with `scrub init` while the machine is known to be clean"
	if m.user.UID == 0 && m.options.User == "" {
		cure = "record one with `scrub init --user USER`, naming the account that tasks run as, while the machine is known to be clean"
	}
	if _, err := os.Lstat(filepath.Join(systemPolicies, m.user.Name+".toml")); os.Geteuid() != 0 && !errors.Is(err, fs.ErrNotExist) {
		cure = "if root has enrolled this user, run scrub with sudo; otherwise " + cure
	}
	return fault.New(cure, "%w for %s, so nothing was done", ErrNoBaseline, m.user.Name)
}

// checkCustody refuses a policy or a baseline that root would obey although
// the task user can write it, and one that belongs to another machine.
func (m *Machine) checkCustody() error {
	if err := m.checkOrders(m.policyFile, m.StateDir()); err != nil {
		return err
	}
	if m.baseline == nil || m.baseline.Machine == machineName() || !m.stateIsShared() {
		return nil
	}
	return fault.New("enrol this machine with a --state folder on its own disk",
		"%w for this machine: the one in %s is another's, so nothing was done", ErrNoBaseline, m.StateDir())
}

// checkOrders refuses paths that root would obey although the task user can write them.
func (m *Machine) checkOrders(paths ...string) error {
	if os.Geteuid() != 0 || m.user.UID == 0 {
		return nil
	}
	if i := slices.IndexFunc(paths, m.access().Controls); i >= 0 {
		return fault.New("keep it where only root can write, as in "+systemPolicies+" and "+systemState,
			"user %s can change %s, which would let a task give orders to root", m.user.Name, paths[i])
	}
	return nil
}

// reclaimPolicy undoes a root task's `chmod -R` or `chown -R` over /etc, which
// no scrub would: the policy is in no baseline.
func reclaimPolicy(path string) {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) == nil && filepath.Dir(path) == systemPolicies && stat.Mode&unix.S_IFMT == unix.S_IFREG && (stat.Uid != 0 || stat.Mode&0o022 != 0) {
		_, _ = os.Lchown(path, 0, 0), os.Chmod(path, policyMode) // it may be mounted read-only
	}
}

func machineName() string {
	id, _ := os.ReadFile("/etc/machine-id") // containers often have none
	host, _ := os.Hostname()
	return strings.TrimSpace(host + " " + string(id))
}

// stateIsShared tells a state folder that several machines see from a copy of
// one: it is on the network, or in a home that is bound in from elsewhere and
// still has the inode that was recorded.
func (m *Machine) stateIsShared() bool {
	mounts, err := audit.VisibleMounts()
	if err != nil {
		return true
	}
	var now unix.Stat_t
	mount, home := audit.MountOf(mounts, m.StateDir()), tree.Innermost(m.baseline.Roots, m.user.Home)
	return mount != nil && (audit.Remote(mount) || mount.Mountpoint != "/" && mount.Root != "/" && mount.FSType != "btrfs" &&
		tree.Contains(mount.Mountpoint, m.user.Home) && home != nil && home.Node != nil &&
		unix.Lstat(home.Path, &now) == nil && now.Ino == home.Node.Stamp.Ino)
}

func readPolicyFile(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, rules.MaxPolicySize+1))
}

func parsePolicyFile(path string) (*rules.Policy, error) {
	text, err := readPolicyFile(path)
	if err != nil {
		return nil, err
	}
	return rules.Parse(path, text)
}

func (m *Machine) readPolicy() error {
	policy, err := parsePolicyFile(m.policyFile)
	if err != nil {
		return err
	}
	m.policy = policy
	if err := m.adoptUser(policy.User); err != nil || policy.Scan.Rules == "" {
		return err
	}
	extra := filepath.Clean(m.scanPolicy().Rules)
	return m.checkOrders(extra, resolved(extra))
}
