package leakcheck

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/scrub/scrub/audit"
)

const (
	namePrefix   = "scrub-marker-"
	secretPrefix = "scrubmarker"
)

// IsMarker reports whether a path has the name of a file that a test plants.
func IsMarker(path string) bool { return strings.Contains(filepath.Base(path), namePrefix) }

// marker is one row of the test.
type marker struct {
	surface string
	value   string // unique; task B has seen the marker if it prints this
	where   string // for the report

	plant  string      // shell commands for task A; they succeed if it is planted
	file   string      // a file that the looking shell reads
	ask    string      // shell commands that print value if the marker is there
	exists func() bool // looks by system call, where a shell cannot

	planted bool
	skipped string // why it is not applicable
	trouble string // why it could not be planted
}

func (t *trial) newMarker(surface string) *marker {
	m := &marker{surface: surface, value: fmt.Sprintf("%s%03d", t.secret, len(t.markers))}
	t.markers = append(t.markers, m)
	return m
}

// sight is what one shell found.
type sight struct {
	seen    map[string]bool // by value
	blind   map[string]bool // the marker's file may be there, but cannot be read
	environ []byte
}

func (m *marker) row(before, after sight) audit.Row {
	fate := &audit.Marker{Planted: m.planted, SeenBefore: before.seen[m.value], SeenAfter: after.seen[m.value]}
	row := audit.Row{Name: m.surface, Result: audit.CheckUnproven, Detail: m.where, Marker: fate}
	switch {
	case m.skipped != "":
		row.Result, row.Detail = audit.NotApplicable, m.skipped
	case fate.SeenAfter:
		row.Result = audit.CheckFailed
	case !fate.Planted:
		row.Detail = strings.TrimSuffix("could not be planted: "+m.where+": "+m.trouble, ": ")
	case !fate.SeenBefore:
		row.Detail = "planted, but not seen before the cleanup: " + m.where
	case after.blind[m.value]:
		row.Detail = "cannot be read after the cleanup: " + m.where
	default:
		row.Result = audit.CheckPassed
	}
	return row
}

func randomHex(bytes int) string {
	data := make([]byte, bytes)
	_, _ = rand.Read(data) // it never fails
	return hex.EncodeToString(data)
}
