package state

import (
	"bytes"
	"encoding/json"
)

// A Note is a small JSON file in which one command tells the next what it saw.
// Losing one never stops a scrub.
type Note string

// The notes.
const (
	Sightings Note = "sightings.json" // the settings of the lasting processes that the baseline lacks
	Revival   Note = "revived.json"   // what scrub has started again under the user's systemd
	Traces    Note = "traces.json"    // when containers ran, and which shared folders they could write
	Opening   Note = "opening.json"   // the system as the latest task in place found it, and what tasks have left there
	Serving   Note = "serving.json"   // what `scrub serve` is doing
	Exposures Note = "exposures.json" // the needles of secrets that tasks have left in kept paths
	Loan      Note = "loan.json"      // the machine's own files, as the open task found them
	Changes   Note = "changes.json"   // the latest changes of the baseline
)

const noteVersion = 1

type envelope[T any] struct {
	Version int `json:"version"`
	Content *T  `json:"content"`
}

// ReadNote returns the zero value for a note that is missing, damaged or of another version.
func ReadNote[T any](d *Dir, name Note) *T {
	var stored envelope[T]
	data, _ := d.Read(string(name)) // nothing is no JSON
	if json.Unmarshal(data, &stored) != nil || stored.Version != noteVersion || stored.Content == nil {
		return new(T)
	}
	return stored.Content
}

// WriteNote replaces a note, unless it says that already.
func WriteNote[T any](d *Dir, name Note, content *T) error {
	data, err := json.Marshal(envelope[T]{noteVersion, content})
	if old, _ := d.Read(string(name)); err != nil || bytes.Equal(old, data) {
		return err
	}
	return d.Write(string(name), data)
}
