package report

import (
	"fmt"

	"github.com/scrub/scrub/audit"
)

// Connection puts a task's attempts on one destination into words, which are not escaped.
func Connection(c audit.Connection) string {
	text := fmt.Sprintf("%s: %d allowed, %s sent, %s received", c.Destination, c.Allowed, Size(c.Sent), Size(c.Received))
	if c.Allowed == 0 {
		return fmt.Sprintf("%s: %d REFUSED; %s", c.Destination, c.Refused, c.Why)
	}
	if c.Refused > 0 {
		text += fmt.Sprintf("; %d REFUSED; %s", c.Refused, c.Why)
	}
	return text
}
