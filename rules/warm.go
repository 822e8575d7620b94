package rules

import (
	"bytes"
	"cmp"
	"path"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sysfolder"
)

// besideCaches are the folders that hold a tool's settings, logins or programs, each with the
// caches in it. Of one that has none, no part can be warm.
var besideCaches = []struct{ folder, caches string }{
	{"~/.cargo", "~/.cargo/registry and ~/.cargo/git"},
	{"~/.gradle", "~/.gradle/caches and ~/.gradle/wrapper"},
	{"~/.m2", "~/.m2/repository"},
	{"~/.config", "~/.cache/go-build"},
	{"~/.local/share", "~/.local/share/pnpm/store"},
	{"~/.local/share/pnpm", "~/.local/share/pnpm/store"},
	{"~/.nuget", "~/.nuget/packages"},
	{"~/.docker", "~/.cache/go-build"},
	{"~/.kube", "~/.kube/cache"},
	{"~/.ssh", ""}, {"~/.gnupg", ""}, {"~/.aws", ""}, {"~/.azure", ""},
}

// HoldsSettings returns a folder of settings or logins that would be warm with a clean path, and
// what to name instead, or "". spell gives a path below "~" in the spelling of that path.
func HoldsSettings(folder string, spell func(string) string) (settings, cure string) {
	for _, known := range besideCaches {
		at := spell(known.folder)
		if pattern.Within(folder, at) || known.caches == "" && pattern.Within(at, folder) {
			return known.folder, "name only a cache's own folder, such as " + cmp.Or(known.caches, "~/.cache/go-build")
		}
	}
	return "", ""
}

func (p *Policy) checkWarm(at string, w Warm) *problem {
	const narrower = "name the cache's own folder, such as ~/.cache/go-build or a checkout's target"
	key, clean := below(at, "path"), path.Clean(w.Path)
	if bad := cmp.Or(required(at, "path", w.Path, "~/.cache/go-build"), checkPath(key, w.Path)); bad != nil {
		return bad
	}
	isIt := func(other string) bool { return path.Clean(other) == clean }
	switch settings, cure := HoldsSettings(clean, path.Clean); {
	case strings.ContainsAny(clean, "*?[{$"):
		return problemf(key, "write the path out, and give each folder a [[warm]] of its own", "warm.path: %.200q is a glob, or has a variable", w.Path)
	case strings.TrimSpace(clean) != clean || strings.ContainsFunc(clean, unicode.IsControl):
		return problemf(key, "remove it", "warm.path: %.200q ends with a space, or has a control character", w.Path)
	case clean == "~":
		return problemf(key, narrower, "warm.path: %.200q is the whole home", w.Path)
	case sysfolder.Is(clean) || sysfolder.Kernel(clean):
		return problemf(key, narrower, "warm.path: %.200q is a system folder", w.Path)
	case slices.ContainsFunc(slices.Concat(p.Workspaces, p.Restore, p.Shared, p.Guard), isIt):
		return problemf(key, "name a folder below it", "warm.path: %.200q is a root or a workspace itself", w.Path)
	case settings != "":
		return problemf(key, cure, "warm.path: %.200q would hand on the settings or logins in %s", w.Path, settings)
	}
	return nil
}

// CheckWarm returns what Parse would say of one more [[warm]] entry, without a file or a line.
func (p *Policy) CheckWarm(w Warm) (cause, cure string) {
	if bad := p.checkWarm("warm", w); bad != nil {
		return strings.TrimPrefix(bad.cause, "warm.path: "), bad.cure
	}
	return "", ""
}

// WarmText returns [[warm]] entries as a policy has them, each after a blank line.
func WarmText(entries []Warm) []byte {
	var out bytes.Buffer
	writeTable(&out, "warm", reflect.ValueOf(entries))
	return out.Bytes()
}

// AppendWarm returns a policy's text with more [[warm]] entries at its end, and every other byte as it was.
func AppendWarm(text []byte, entries []Warm) ([]byte, error) {
	return appendEntries(text, "warm", WarmText(entries))
}
