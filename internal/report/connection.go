package report

import (
	"fmt"
	"strings"

	"github.com/scrub/scrub/audit"
)

// Connection puts a task's attempts on one destination into words, which are not escaped.
func Connection(c audit.Connection) string {
	var parts []string
	if c.Allowed > 0 {
		parts = append(parts, fmt.Sprintf("%d allowed, %s sent, %s received", c.Allowed, Size(c.Sent), Size(c.Received)))
	}
	if c.Refused > 0 {
		parts = append(parts, fmt.Sprint(c.Refused, " REFUSED"))
	}
	if c.Failed > 0 {
		parts = append(parts, fmt.Sprint(c.Failed, " FAILED"))
	}
	if c.Why != "" {
		parts = append(parts, c.Why)
	}
	return c.Destination + ": " + strings.Join(parts, "; ")
}
