// Package unitfile reads a systemd service from its files, so that it needs no running systemd.
package unitfile

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/pattern"
)

// Folders holds the system's units. A file in an earlier one hides its namesake in a later one.
var Folders = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// Unit has the values that a unit and its drop-ins give each key, in order. It is empty for one that does not exist.
type Unit map[string][]string

// Read passes over files that it cannot read, as systemd does.
func Read(name string) Unit { return readIn(Folders, name) }

func readIn(folders []string, name string) Unit {
	unit := Unit{}
	if name == "" {
		return unit
	}
	names := []string{name}
	prefix, instance, isInstance := strings.Cut(strings.TrimSuffix(name, ".service"), "@")
	if isInstance {
		names = append(names, prefix+"@.service")
	}
	host, _ := os.Hostname() // it cannot fail on Linux
	short, _, _ := strings.Cut(host, ".")
	machine, _ := os.ReadFile("/etc/machine-id") // an image may have none
	specifiers := strings.NewReplacer("%%", "%", "%i", instance, "%I", instance, "%n", name, "%N", strings.TrimSuffix(name, ".service"), "%p", prefix,
		"%H", host, "%l", short, "%m", strings.TrimSpace(string(machine)), "%u", "root", "%U", "0", "%h", "/root", // the manager's, whatever User= says
		"%E", "/etc", "%S", "/var/lib", "%C", "/var/cache", "%L", "/var/log", "%t", "/run", "%T", "/tmp", "%V", "/var/tmp")
	for _, path := range files(folders, names) {
		for key, value := range assignments(path) {
			unit[key] = append(unit[key], specifiers.Replace(value))
			if value == "" { // it empties a list
				delete(unit, key)
			}
		}
	}
	return unit
}

// files returns a unit's own file, and then its drop-ins.
func files(folders, names []string) (paths []string) {
	dropIns := map[string]string{}
	for _, name := range slices.Backward(append(names, "service")) { // the last has drop-ins for every service
		for _, folder := range slices.Backward(folders) {
			if _, err := os.Stat(filepath.Join(folder, name)); err == nil {
				paths = []string{filepath.Join(folder, name)}
			}
			found, _ := filepath.Glob(pattern.Quote(filepath.Join(folder, name)) + ".d/*.conf") // the pattern is valid
			for _, path := range found {
				dropIns[filepath.Base(path)] = path
			}
		}
	}
	if paths == nil {
		return nil
	}
	for _, base := range slices.Sorted(maps.Keys(dropIns)) {
		paths = append(paths, dropIns[base])
	}
	return paths
}

var (
	comment      = regexp.MustCompile(`(?m)^[ \t]*[#;].*\n?`)
	continuation = regexp.MustCompile(`\\\r?\n`)
	word         = regexp.MustCompile(`(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\.|[^\s"'\\])+`)
	quoting      = regexp.MustCompile(`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\x20|\\.`)
	escapes      = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`, `\ `, " ", `\s`, " ", `\x20`, " ", `\n`, "\n", `\t`, "\t")
)

func assignments(path string) func(yield func(key, value string) bool) {
	data, _ := os.ReadFile(path)
	text := continuation.ReplaceAllString(comment.ReplaceAllString(string(bom.Decode(data)), ""), " ")
	return func(yield func(key, value string) bool) {
		for line := range strings.Lines(text) {
			key, value, ok := strings.Cut(line, "=")
			if ok && !yield(strings.TrimSpace(key), strings.TrimSpace(value)) {
				return
			}
		}
	}
}

func words(text string) []string {
	all := word.FindAllString(text, -1)
	for i := range all {
		all[i] = unquote(all[i])
	}
	return all
}

func unquote(text string) string {
	return quoting.ReplaceAllStringFunc(text, func(part string) string {
		if part[0] != '\\' {
			part = part[1 : len(part)-1]
		}
		return escapes.Replace(part)
	})
}

// Last returns the value that holds for a key that takes only one.
func (u Unit) Last(key string) string {
	if values := u[key]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// Environ returns the variables that the unit sets, as NAME=VALUE. Later entries win.
func (u Unit) Environ() (environ []string) {
	for _, line := range u["Environment"] {
		environ = append(environ, words(line)...)
	}
	for _, glob := range u["EnvironmentFile"] {
		paths, _ := filepath.Glob(strings.TrimPrefix(glob, "-")) // a bad pattern matches nothing
		for _, path := range paths {
			environ = append(environ, variables(path)...)
		}
	}
	valid, unset := regexp.MustCompile(`^[A-Za-z_]\w*=`), words(strings.Join(u["UnsetEnvironment"], " "))
	return slices.DeleteFunc(environ, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !valid.MatchString(entry) || slices.Contains(unset, name) || slices.Contains(unset, entry)
	})
}

// variables reads an EnvironmentFile, whose quoting is a shell's and not a unit's.
func variables(path string) (environ []string) {
	assignment := regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(?:"((?s:\\.|[^"\\])*)"|'([^']*)'|((?:\\\n|.)*))`)
	quoted := strings.NewReplacer("\\\n", "", `\"`, `"`, `\\`, `\`, `\$`, "$", "\\`", "`")
	bare := regexp.MustCompile(`\\\n|\\(.)`)
	data, _ := os.ReadFile(path) // it may be optional
	for _, m := range assignment.FindAllStringSubmatch(strings.ReplaceAll(string(bom.Decode(data)), "\r\n", "\n"), -1) {
		environ = append(environ, m[1]+"="+quoted.Replace(m[2])+m[3]+bare.ReplaceAllString(strings.TrimSpace(m[4]), "$1"))
	}
	return environ
}

// Getenv returns one of those variables.
func (u Unit) Getenv(name string) (value string) {
	for _, entry := range u.Environ() {
		if rest, ok := strings.CutPrefix(entry, name+"="); ok {
			value = rest
		}
	}
	return value
}

// Command returns the words of ExecStart, with the unit's variables filled in.
func (u Unit) Command() (command []string) {
	alone, braced := regexp.MustCompile(`^\$\w+$`), regexp.MustCompile(`\$\{\w+\}`)
	for _, w := range words(strings.TrimLeft(u.Last("ExecStart"), "-+!:")) {
		if alone.MatchString(w) {
			command = append(command, words(u.Getenv(w[1:]))...)
		} else {
			command = append(command, braced.ReplaceAllStringFunc(w, func(name string) string { return u.Getenv(name[2 : len(name)-1]) }))
		}
	}
	return command
}
