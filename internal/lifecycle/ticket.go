package lifecycle

import (
	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/redact"
)

const maxLabel = 1024

// Ticket describes a task that is about to start.
type Ticket struct {
	Repository, Team, Trust string
	Job                     string       // the CI runner's name for it, if any
	Step                    string       // a name that it has each time that it runs, if any
	Holder                  int          // the task is alive while this process is; 0 for none
	More                    audit.Labels // further labels; the three above win
	SaveWarm                bool         // its changes to the warm folders are saved, if it succeeds
	WhyNotSave              string       // for the task's log, without SaveWarm
}

// Labels returns the ticket's, fit for a record.
func (t Ticket) Labels() audit.Labels {
	all := map[string]string{}
	for key, value := range t.given() {
		all[redact.Label(key)] = redact.Label(value)
	}
	return audit.Labels{}.With(all)
}

func (t Ticket) given() map[string]string {
	return t.More.With(audit.Labels{Repository: t.Repository, Team: t.Team, Trust: t.Trust}.All()).All()
}

func (t Ticket) check() error {
	const mostLabels = 64
	longest := len(t.Job)
	for key, value := range t.given() {
		longest = max(longest, len(key), len(value))
	}
	if longest > maxLabel {
		return fault.New("use a shorter one", "a label is longer than %d bytes", maxLabel)
	}
	if len(t.given()) > mostLabels {
		return fault.New("use fewer", "there are more than %d labels", mostLabels)
	}
	return nil
}
