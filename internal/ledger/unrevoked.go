package ledger

import (
	"fmt"
	"slices"

	"github.com/scrub/scrub/audit"
)

// A revocation or an on_end that has failed stays on the record until it works, or a person dismisses it.

// mostUnrevoked bounds each of the two lists, so that the record can always be read.
const mostUnrevoked = 1000

func latest[T any](list []T) []T { return list[max(0, len(list)-mostUnrevoked):] }

// End is what on_end is told of a task.
type End struct {
	Run    string       `json:"run"`
	Job    string       `json:"job,omitempty"`
	Labels audit.Labels `json:"labels,omitzero"`
	Why    string       `json:"why"` // it has failed
}

func (e End) String() string {
	return fmt.Sprintf("on_end failed for run %s, so whatever it revokes may be still live: %s", e.Run, e.Why)
}

// Unrevoked returns the runs that have such a failure, in order.
func (r *Record) Unrevoked() (runs []string) {
	for _, k := range r.Tokens {
		if k.Why != "" {
			runs = append(runs, k.Run)
		}
	}
	for _, end := range r.Ends {
		runs = append(runs, end.Run)
	}
	slices.Sort(runs)
	return slices.Compact(runs)
}

// Ended records a try of on_end, which has worked if there is no Why. One that has failed goes to the
// back of the list, so that it keeps no other from its turn.
func (l *Ledger) Ended(end End) error {
	return l.changeSoon(func(r *Record) {
		of(end.Run, func(t *Task) { t.advance(Ended) })(r)
		r.Ends = slices.DeleteFunc(r.Ends, func(other End) bool { return other.Run == end.Run })
		if end.Why != "" {
			r.Ends = latest(append(r.Ends, end))
		}
	})
}

// Revoked is Ended for tries of revoking tokens.
func (l *Ledger) Revoked(tried []Token) error {
	return l.changeSoon(func(r *Record) {
		for _, k := range tried {
			r.Tokens = slices.DeleteFunc(r.Tokens, func(other Token) bool {
				return other.Run == k.Run && other.Command == k.Command && other.Name == k.Name
			})
			if k.Why != "" {
				r.Tokens = append(r.Tokens, k)
			}
		}
	})
}

// Dismiss forgets the failures of these runs.
func (l *Ledger) Dismiss(runs []string) error {
	return l.change(func(r *Record) {
		r.Tokens = slices.DeleteFunc(r.Tokens, func(k Token) bool { return k.Why != "" && slices.Contains(runs, k.Run) })
		r.Ends = slices.DeleteFunc(r.Ends, func(end End) bool { return slices.Contains(runs, end.Run) })
	})
}
