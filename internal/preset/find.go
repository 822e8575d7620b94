package preset

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/unitfile"
	"github.com/scrub/scrub/internal/sysfolder"
)

const (
	unitFolder = "/etc/systemd/system"
	separate   = "give each runner a user of its own (`useradd -m NAME`, move its folders to that home, `chown -R NAME:` them, User= in its service), then enrol each"
)

// notFound says that no runner is registered.
type notFound string

func (n notFound) Error() string { return string(n) }

// find returns the one installation of the CI system that lies in dir and belongs
// to user; either may be empty. It refuses a user that runs several jobs at
// once, since the scrub after one would wreck the others.
func (s system) find(dir, user string) (r *Runner, err error) {
	if user != "" {
		u, err := account.Lookup(user)
		if err != nil {
			return nil, err
		}
		user = u.Name
	}
	if dir == "" {
		r, err = s.search(user)
	} else {
		r, err = s.open(dir, user)
	}
	if dir != "" && errors.Is(err, errAbsent) {
		err = fault.New("register the runner first, and give --runner-dir the folder that holds its configuration", "%w", notFound("there is no "+s.name+" runner in "+dir))
	}
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(r.concurrent, r.checkAlone(), r.checkFolders()); err != nil {
		return nil, err
	}
	return r, nil
}

func (s system) search(user string) (*Runner, error) {
	all, broken := s.all(s.places())
	found := slices.DeleteFunc(slices.Clone(all), func(r *Runner) bool { return user != "" && r.User != user })
	switch {
	case len(found) == 0 && len(all) == 1 && s.name != githubName:
		// These do not say for certain whom they run as, so --user decides.
		return s.open(all[0].Dir, user)
	case len(found) == 0 && broken != nil:
		return nil, broken
	case len(found) == 0:
		return nil, fault.New("register the runner first, or name its folder with --runner-dir", "%w", notFound("found no "+s.name+" runner"))
	}
	for _, other := range found {
		if other.User != found[0].User {
			return nil, fault.New("enrol them one at a time, with --user or --runner-dir",
				"found several %s runners: %s for %s, and %s for %s", s.name, found[0].Dir, found[0].User, other.Dir, other.User)
		}
	}
	return found[0], nil
}

// all returns the installations in the folders, and the first failure to read one.
func (s system) all(places []string) (found []*Runner, broken error) {
	for _, dir := range places {
		r, err := s.open(dir, "")
		switch {
		case errors.Is(err, errAbsent), errors.Is(err, os.ErrPermission):
		case err != nil:
			broken = cmp.Or(broken, err)
		case !slices.ContainsFunc(found, func(seen *Runner) bool { return seen.Dir == r.Dir }):
			found = append(found, r)
		}
	}
	return found, broken
}

// open reads an installation, and resolves its user and its paths.
func (s system) open(dir, user string) (*Runner, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	r, err := s.read(dir)
	if err != nil {
		return nil, err
	}
	u, err := account.Lookup(cmp.Or(user, r.User, owner(dir)))
	if err != nil {
		return nil, err
	}
	r.System, r.User, r.Home, r.Dir = s.name, u.Name, u.Home, resolve(dir)
	var unset error
	variable := func(name string) string {
		value := cmp.Or(r.getenv(name), map[string]string{"HOME": u.Home, "USER": u.Name, "LOGNAME": u.Name}[name])
		if value == "" {
			unset = fault.New("write the path in full, or set the variable in the runner's unit", "a path in the settings in %s has the variable $%s, whose value scrub cannot tell", dir, name)
		}
		return value
	}
	settle := func(path string) string {
		if path == "" {
			return ""
		}
		if r.getenv != nil {
			path = os.Expand(path, variable)
		}
		path = u.Expand(path)
		if filepath.IsAbs(path) {
			return filepath.Clean(path)
		}
		return filepath.Join(dir, path)
	}
	alias := settle(r.Work)
	r.Work = resolve(alias)
	if r.Work != alias {
		r.WorkAlias = alias
	}
	r.Hooks, r.Plugins, r.Sockets = resolve(settle(r.Hooks)), resolve(settle(r.Plugins)), resolve(settle(r.Sockets))
	r.Context = settle(r.Context)
	r.Caches = slices.DeleteFunc(r.Caches, func(path string) bool { return path == "" })
	for i, path := range r.Caches {
		r.Caches[i] = resolve(settle(path))
	}
	if !regexp.MustCompile(`^\w[\w.@:\\-]{0,240}\.service$`).MatchString(r.Service) {
		r.Service = ""
	}
	return r, unset
}

func (r *Runner) checkAlone() error {
	for _, s := range systems() {
		places := s.places()
		if s.name == r.System {
			places = append(places, matching(filepath.Dir(r.Dir), "*")...)
		}
		others, _ := s.all(places) // one that cannot be read does not run
		for _, other := range others {
			if other.User == r.User && other.Dir != r.Dir {
				return fault.New(separate, "%s has two runners, in %s and %s, and the scrub after one's job would wreck the other's", r.User, r.Dir, other.Dir)
			}
		}
	}
	return nil
}

// checkFolders refuses a setting that would have scrub empty more than jobs' files.
func (r *Runner) checkFolders() error {
	for _, path := range append([]string{r.Work}, r.Caches...) {
		if sysfolder.Is(path) || pattern.Within(path, r.Home) || pattern.Within(path, r.Dir) || slices.Contains(tempFolders(), path) {
			return fault.New("configure the runner with a folder of its own for that", "the runner lets jobs write %s, which holds more than jobs' files", path)
		}
	}
	return nil
}

// usualPlaces lists where runners that are unpacked by hand tend to lie.
func usualPlaces() []string {
	parents := []string{"/", "/opt", "/srv", "/var/lib", "/root", "/home"}
	parents = slices.Concat(parents, matching("/opt", "*"), matching("/srv", "*"), matching("/home", "*"), matching("/home", "*/*runner*"))
	var places []string
	for _, parent := range parents {
		places = append(places, matching(parent, "*")...)
	}
	return places
}

// unitSetting returns the value that a service or its drop-ins give a key.
func unitSetting(service, key string) string { return unitfile.Read(service).Last(key) }

// existingUser returns the name if there is such an account, and otherwise "".
func existingUser(name string) string {
	if _, err := account.Lookup(name); err != nil {
		return ""
	}
	return name
}

func owner(path string) string {
	var stat syscall.Stat_t
	if syscall.Stat(path, &stat) != nil {
		return ""
	}
	return strconv.FormatUint(uint64(stat.Uid), 10)
}

func damaged(path string, err error) error {
	return fault.New("correct the file, or register the runner again", "%w", fmt.Errorf("read %s: %w", path, err))
}
