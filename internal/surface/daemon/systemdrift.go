package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

const outlineID = "outline"

// restlessSettings are rewritten by a boot, or are scrub's own.
var restlessSettings = []string{
	"/etc/{adjtime,blkid.tab*,hostname,hosts,issue*,machine-id,motd,mtab,resolv.conf,.pwd.lock,.updated,lvm/cache,docker/key.json}",
	"/etc/{scrub,scrub/*,sudoers.d/scrub-*}",
}

// outline sums up the system's own files and packages, by name. It is enough to
// show a change, and too little to undo one.
type outline map[string]uint64

// listDrift warns of changes where a task with sudo can write, and no root looks.
func (s Surface) listDrift(ctx context.Context, listing *surface.Listing) error {
	if !s.Privileged || s.Policy == nil || s.Policy.WholeSystem {
		return nil
	}
	if s.Recording() {
		text, err := json.Marshal(s.outline(ctx))
		listing.Items = append(listing.Items, surface.Item{ID: outlineID, Name: "outline of the system", Saved: s.Seal(string(text))})
		return err
	}
	if s.Kept(func(k rules.Keep) bool { return k.Gap == "sudo" }) == "" {
		return nil
	}
	s.drift.once.Do(func() { s.drift.warnings = s.compareOutline(ctx) }) // no scrub changes it
	listing.Warnings = append(listing.Warnings, s.drift.warnings...)
	return nil
}

func (s Surface) compareOutline(ctx context.Context) []string {
	const lead = "tasks have sudo, and "
	recorded := s.RecordedAs("service", outlineID)
	if len(recorded) == 0 {
		return []string{lead + "this baseline has no outline of /etc, /usr/local and dpkg to compare; `scrub baseline update -- true` records one"}
	}
	var was outline
	text, err := s.Unseal(&recorded[0])
	if err == nil {
		err = json.Unmarshal([]byte(text), &was)
	}
	if err != nil {
		return []string{lead + err.Error()}
	}
	now := s.outline(ctx)
	all := maps.Clone(now)
	maps.Copy(all, was)
	places := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if was[name] == now[name] || s.KeptFile(name) != "" {
			continue
		}
		place, isPackage := "/usr/local", !strings.HasPrefix(name, "/")
		if isPackage {
			place = "dpkg's packages"
		} else if pattern.Within("/etc", name) {
			place = "/etc"
		}
		places[place] = append(places[place], name)
	}
	var warnings []string
	for _, place := range slices.Sorted(maps.Keys(places)) {
		warnings = append(warnings, fmt.Sprintf("%sthere is drift in %s, which no scrub undoes: %s; if it is meant, run `scrub baseline update --user %s -- true`",
			lead, place, strings.Join(surface.Abridged(places[place]), ", "), s.User.Name))
	}
	return warnings
}

func (s Surface) outline(ctx context.Context) outline {
	sums := packageOutline()
	var mu sync.Mutex
	ignored := pattern.Compile(restlessSettings...)
	for _, top := range []string{"/etc", "/usr/local"} {
		depth := len(pattern.Names(top)) + 2 // what lies deeper counts towards its folder
		// What cannot be read is missing both times.
		_ = tree.Walk(ctx, top, func(e *tree.Entry) bool {
			path := e.Path()
			if slices.Contains(s.Roots, path) || ignored.At(path).Covered() || pattern.Name("scrub-{boot,serve}-*", e.Name) {
				return false
			}
			sum := hashOf(path, e.Mode, e.UID, e.GID)
			if !e.IsDir() {
				sum += hashOf(path, e.Size, e.Mtime.Sec) // images keep whole seconds
			}
			names := pattern.Names(path)
			mu.Lock()
			defer mu.Unlock()
			sums[strings.ToValidUTF8("/"+strings.Join(names[:min(depth, len(names))], "/"), "?")] += sum
			return true
		}, func(string, error) {})
	}
	return sums
}

func packageOutline() outline {
	sums := outline{}
	status, _ := os.ReadFile("/var/lib/dpkg/status") // other systems have none
	name := ""
	for line := range strings.Lines(string(status)) {
		switch key, value, _ := strings.Cut(line, ": "); key {
		case "Package":
			name = strings.TrimSpace(value)
		case "Status", "Version":
			sums[name] += hashOf(line)
		}
	}
	return sums
}

func hashOf(values ...any) uint64 {
	hash := fnv.New64a()
	fmt.Fprintln(hash, values...)
	return hash.Sum64()
}

// driftMemo lets the looks of one command share a comparison of the outline.
type driftMemo struct {
	once     sync.Once
	warnings []string
}
