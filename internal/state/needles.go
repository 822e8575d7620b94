package state

import "github.com/scrub/scrub/internal/needle"

// ReadNeedles returns those in a task's file.
func ReadNeedles(path string) (*needle.Set, error) {
	known := &needle.Set{}
	if err := ReadRecord(path, known); err != nil {
		return nil, err
	}
	return known, nil
}
