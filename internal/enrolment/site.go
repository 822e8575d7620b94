// Package enrolment finds and loads what scrub knows of one task user: where its
// files lie (Site), its policy (Setup) and its baseline (Enrolment). A Site and a
// Setup never change, and a new record makes a new Enrolment. Within one, only Fill and
// the stamps that a look learns add to the baseline in memory, and neither alters its digest.
package enrolment

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Where root keeps policies and state, a file and a folder for each task user.
const (
	SystemPolicies = "/etc/scrub"
	SystemState    = "/var/lib/scrub"

	userState = ".local/state/scrub" // below the home, where scrub runs as the task user
)

// ErrNoBaseline means that the machine is not enrolled.
var ErrNoBaseline = errors.New("no baseline")

// ErrReadOnly refuses a change to an enrolment that was opened to look at.
var ErrReadOnly = fault.New("open it without read-only", "the enrolment is open read-only, so nothing was changed")

// Options name an enrolment, and say how to treat it. scrub.Options explains them.
type Options struct {
	User, Policy, State, Expect string

	Environ  []string
	Job      scope.Job
	ReadOnly bool
	Progress func(Progress)
	// Outline leaves the recorded files unread until Fill. A fresh task needs none of them.
	Outline bool
	// Unchanged are roots for which a watcher vouches, so that they are not read. The baseline has the files of the others.
	Unchanged []string
	// Texts stand for the policy's files, so that a stage goes by what its caller read.
	Texts []rules.File
	// Share has globs for the logins, instruction files and servers that a new baseline may give to every task.
	Share []string
	// Outputs are the files that the caller is going to write.
	Outputs []string
}

// Site says whose enrolment is meant, and where it lies.
type Site struct {
	Options    Options
	User       *account.User
	Store      *state.Dir
	PolicyFile string
}

// Locate needs no baseline. The working directory and the environment, which a
// task may have chosen, play no part.
func Locate(o Options) (Site, error) {
	user, err := impliedUser(o)
	if err != nil {
		return Site{}, err
	}
	if os.Geteuid() != 0 && !user.IsCaller() {
		return Site{}, fault.New("run scrub as root, or as "+user.Name, "only root can act for another user")
	}
	folder := filepath.Join(user.Home, userState)
	if os.Geteuid() == 0 {
		folder = filepath.Join(SystemState, user.Name)
	}
	return Site{Options: o, Store: state.At(Resolved(cmp.Or(o.State, folder)))}.withUser(user), nil
}

func (s Site) withUser(user *account.User) Site {
	file := s.Store.Path(state.PolicyName)
	if os.Geteuid() == 0 {
		file = filepath.Join(SystemPolicies, user.Name+".toml")
	}
	s.User, s.PolicyFile = user, Resolved(cmp.Or(s.Options.Policy, file))
	return s
}

// Meant returns the users that options stand for: every one that root has enrolled, if
// they name none. An empty name is for Locate to work out.
func Meant(o Options) []string {
	if o.User+o.Policy+o.State+o.Expect == "" && os.Geteuid() == 0 && len(enrolledIn(SystemState)) > 0 {
		return enrolledIn(SystemState)
	}
	return []string{o.User}
}

func impliedUser(o Options) (*account.User, error) {
	if o.User != "" {
		return account.Lookup(o.User)
	}
	if o.Policy != "" {
		if policy, err := parsePolicy(o.Policy); err == nil && policy.User != "" {
			return account.Lookup(policy.User)
		}
	}
	if os.Geteuid() != 0 || o.State != "" {
		return account.Current()
	}
	switch names := enrolledIn(SystemState); len(names) {
	case 0:
		return account.Current()
	case 1:
		return account.Lookup(names[0])
	default:
		return nil, fault.New("name one with --user", "several users are enrolled: %s", strings.Join(names, ", "))
	}
}

// For returns the site of the user that its baseline names. Only root, naming a
// state folder and no user, is led to another user than it started with.
func (s Site) For(name string) (Site, error) {
	other, err := s.otherUser(name)
	switch {
	case other == nil:
		return s, err
	case s.Options.User != "" || os.Geteuid() != 0:
		return s, s.notFor(name)
	}
	return s.withUser(other), nil
}

// otherUser returns nil if a name is empty, or the site's user's.
func (s Site) otherUser(name string) (*account.User, error) {
	if name == "" || name == s.User.Name {
		return nil, nil
	}
	user, err := account.Lookup(name)
	if err != nil || user.UID == s.User.UID {
		return nil, err
	}
	return user, nil
}

func (s Site) notFor(name string) error {
	return fault.New("give each user a policy and a state folder of its own", "this policy or baseline is for user %s, not %s", name, s.User.Name)
}

// StateDir returns the folder of the baseline and the records.
func (s Site) StateDir() string { return s.Store.Path("") }

// Access judges what the task user can write.
func (s Site) Access() tree.Access { return tree.Access{User: s.User} }

// MayChange refuses to act on an enrolment that was opened to look at.
func (s Site) MayChange() error {
	if !s.Store.Locked() {
		return ErrReadOnly
	}
	return nil
}

// NotEnrolled is the error for a site without a baseline.
func (s Site) NotEnrolled() error {
	if _, err := os.Lstat(s.Store.Path(string(state.Baseline))); errors.Is(err, fs.ErrPermission) {
		return fault.New("run scrub as its owner, or give it back its mode, 700", "%s cannot be read, so nothing was done", s.StateDir())
	}
	cure := "record one with `scrub init` while the machine is known to be clean"
	if s.User.UID == 0 && s.Options.User == "" {
		cure = "record one with `scrub init --user USER`, naming the account that tasks run as, while the machine is known to be clean"
	}
	if _, err := os.Lstat(filepath.Join(SystemPolicies, s.User.Name+".toml")); os.Geteuid() != 0 && !errors.Is(err, fs.ErrNotExist) {
		cure = "if root has enrolled this user, run scrub with sudo; otherwise " + cure
	}
	return fault.New(cure, "%w for %s, so nothing was done", ErrNoBaseline, s.User.Name)
}

// Resolved returns an absolute path without links, as far as it exists.
func Resolved(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(Resolved(parent), filepath.Base(path))
	}
	return path
}
