// Package variable is the surface of the environment that the next task would inherit.
package variable

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/sh"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/varname"
	"github.com/scrub/scrub/rules"
)

// StandardFolders may join PATH without being a leak: sudo, cron and login each set their own.
const StandardFolders = spawn.SystemPath + ":/usr/games:/usr/local/games:/snap/bin"

// Surface is the surface of the caller's environment.
type Surface struct{ *surface.Scope }

// Name implements surface.Surface.
func (Surface) Name() string { return "variable" }

// List leaves out each variable that matches any record of it.
func (s Surface) List(context.Context) (surface.Listing, error) {
	var listing surface.Listing
	for _, entry := range s.Environ {
		if item, ok := s.item(entry); ok {
			listing.Items = append(listing.Items, item)
		}
	}
	return listing, nil
}

// Undo implements surface.Surface.
func (Surface) Undo(context.Context, surface.Change) error {
	return fault.New(`run eval "$(scrub env)" in the calling shell, or start tasks with `+"`scrub run`",
		`no program can change its caller's variables; eval "$(scrub env)" drops it`)
}

func (s Surface) item(entry string) (surface.Item, bool) {
	name, value, ok := strings.Cut(entry, "=")
	if !ok || name == "" || varname.Noise(name) {
		return surface.Item{}, false
	}
	item := surface.Item{ID: variableID(name), Name: name, Value: s.Digest(name, value)}
	item.Spared = s.Kept(func(k rules.Keep) bool { return pattern.Text(k.Variable, name) })
	if name == "PATH" {
		var digests []string
		for _, folder := range Folders(value) {
			digests = append(digests, s.Digest(name, folder))
		}
		item.Value = strings.Join(digests, ":")
	}
	switch {
	case s.Recording():
		return item, true
	case name == "PATH":
		added := len(Folders(value)) - len(s.knownFolders(value))
		item.Detail = fmt.Sprint("new folders: ", added)
		return item, added > 0
	}
	return item, !slices.Contains(s.Login, entry) && !slices.ContainsFunc(s.Baseline["variable"], func(was surface.Item) bool { return was.Value == item.Value })
}

// variableID is the name, in text that JSON can hold.
func variableID(name string) string { return strings.Trim(strconv.Quote(name), `"`) }

// Folders splits a PATH. An empty element is the working directory, so it counts.
func Folders(path string) []string { return strings.Split(path, ":") }

// knownFolders returns the elements of a PATH that are standard or recorded.
func (s Surface) knownFolders(path string) []string {
	plain, digests := Folders(StandardFolders), []string{}
	if login, ok := s.login("PATH"); ok {
		plain = append(plain, Folders(login)...)
	}
	for _, was := range s.Baseline["variable"] {
		if was.Name == "PATH" {
			digests = append(digests, Folders(was.Value)...)
		}
	}
	return slices.DeleteFunc(Folders(path), func(folder string) bool {
		return !slices.Contains(plain, folder) && !slices.Contains(digests, s.Digest("PATH", folder))
	})
}

func (s Surface) login(name string) (string, bool) {
	for _, entry := range s.Login {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// EnvScript returns POSIX shell lines that undo the caller's leaked variables.
// They hold no value that leaked.
func EnvScript(s *surface.Scope) (string, error) {
	if s.Recording() {
		return "", fault.New("record one with `scrub init`", "there is no baseline to compare the variables with")
	}
	var script strings.Builder
	for _, entry := range s.Environ {
		if item, ok := (Surface{s}).item(entry); ok && item.Spared == "" {
			script.WriteString(Surface{s}.undoLine(item.Name, entry[len(item.Name)+1:]) + "\n")
		}
	}
	return script.String(), nil
}

func (s Surface) undoLine(name, value string) string {
	function, exported := strings.CutPrefix(name, "BASH_FUNC_")
	login, recorded := s.login(name)
	switch {
	case exported && strings.HasSuffix(function, "%%"):
		return "unset -f -- " + sh.Quote(strings.TrimSuffix(function, "%%"))
	case !identifier(name):
		return "# a variable whose name no shell can unset is left; start a new shell with env -i"
	case name == "PATH":
		return "export PATH=" + sh.Quote(cmp.Or(strings.Join(s.knownFolders(value), ":"), spawn.SystemPath))
	case name == "SHELLOPTS" || name == "BASHOPTS": // read-only in bash
		return fmt.Sprintf(`if [ -n "${BASH_VERSION-}" ]; then export -n %s; else unset -v %[1]s; fi`, name)
	case recorded && s.User.IsCaller():
		return "export " + name + "=" + sh.Quote(login)
	}
	return "unset -v " + name
}

func identifier(name string) bool {
	return (name[0] < '0' || name[0] > '9') && !strings.ContainsFunc(name, func(r rune) bool {
		letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		digit := '0' <= r && r <= '9'
		return !letter && !digit && r != '_'
	})
}
