package container

import (
	"maps"
	"path/filepath"
	"slices"
	"time"
)

// Evidence is how much points to the task's containers as the author of a file.
type Evidence int

// Each outweighs those before it.
const (
	NoEvidence Evidence = iota
	Possible            // a container ran at the time, and its mounts are not known
	Mounted             // one of the task's containers could write there at the time
	Contested           // so could a container that is not the task's to remove
)

// Authorship is what the traces say of one change to a file.
type Authorship struct {
	Evidence  Evidence
	Container string   // the short id of the one that the evidence rests on
	Users     []uint32 // those that the task's containers were told to run as
	// Dedicated says that the file is, or lies in, a folder that came with the container.
	Dedicated bool
}

// Author weighs who changed a path at a time, in nanoseconds. born returns when
// a folder above it was made, or 0.
func (s *Scope) Author(path string, at int64, born func(folder string) int64) (found Authorship) {
	t := s.Traces
	t.mu.Lock()
	defer t.mu.Unlock()
	if at <= s.Recorded.UnixNano() {
		return found
	}
	above := map[string]string{}
	for folder := path; above[s.Digest("folder", folder)] == ""; folder = filepath.Dir(folder) {
		above[s.Digest("folder", folder)] = folder
	}
	for _, id := range slices.Sorted(maps.Keys(t.Containers)) {
		one := t.Containers[id]
		if one == nil || len(one.Runs) == 0 {
			continue
		}
		mounted, dedicated := false, false
		for _, digest := range one.Folders {
			if folder := above[digest]; folder != "" {
				made := born(folder) // Docker makes a missing folder as it starts the container
				mounted, dedicated = true, dedicated || one.Made > 0 && one.Made-clockTick <= made && made <= one.Runs[0].From+startLag
			}
		}
		evidence := one.weigh(at, mounted, dedicated)
		if othersToo := one.Service || t.busy != "" && !one.Ours; othersToo && evidence != NoEvidence {
			evidence = Contested
		}
		one.useful = one.useful || evidence != NoEvidence
		if evidence == Mounted {
			found.Users, found.Dedicated = append(found.Users, one.UID), found.Dedicated || dedicated
		}
		if evidence > found.Evidence {
			found.Evidence, found.Container = evidence, shortID(id)
		}
	}
	return found
}

// The kernel's clock for files may be this far behind.
const clockTick = int64(10 * time.Millisecond)

func (t *trace) weigh(at int64, mounted, dedicated bool) Evidence {
	early := t.Made > 0 && t.Made-clockTick <= at && at < t.Runs[0].From
	switch {
	case mounted && (t.ranAt(at) || early && dedicated):
		return Mounted
	case t.Service:
		return NoEvidence
	case mounted && early && !t.Whole, !t.Seen && (t.ranAt(at) || early):
		return Possible
	}
	return NoEvidence
}
