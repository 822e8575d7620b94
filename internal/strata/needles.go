package strata

import (
	"os"

	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
)

// StartNeedles makes the file of a task that has had no secret yet. Without it, a task can save nothing.
func StartNeedles(path string) error { return saved.WriteNote(path, needle.New()) }

// Shun keeps the values of a command's secrets from being saved. If they cannot be noted, nothing will be.
func Shun(path string, tokens map[string]string) {
	if len(tokens) == 0 {
		return
	}
	known, err := state.ReadNeedles(path)
	if err == nil {
		err = saved.WriteNote(path, known.With(tokens))
	}
	if err != nil {
		_ = os.Remove(path) // a task that may not save has none
	}
}

// masked returns where the task had a name, fit for a receipt.
func (s *Sieve) masked(name string) string {
	const longest = 300
	path, _ := s.Needles.Mask([]byte(s.Shown(name)))
	return redact.Name(string(path[:min(len(path), longest)]))
}
