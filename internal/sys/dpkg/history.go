package dpkg

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/sys/tree"
)

// Transaction is one run of apt.
type Transaction struct {
	Unattended  bool     // unattended-upgrades made it
	RequestedBy string   // the user who called it through sudo, if any
	Packages    []string // the names of all that it changed
}

// History returns the runs of apt that ended at or after a time, or have not ended.
func History(since time.Time) (all []Transaction) {
	for entry := range strings.SplitSeq(tree.Head("/var/log/apt/history.log", MaxFile), "\n\n") {
		var t Transaction
		over := false
		for line := range strings.Lines(entry) {
			field, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
			switch first, _, _ := strings.Cut(value, " "); field {
			case "Commandline":
				t.Unattended = strings.HasPrefix(filepath.Base(first), "unattended-upgrade")
			case "Requested-By":
				t.RequestedBy = first
			case "Install", "Reinstall", "Upgrade", "Downgrade", "Remove", "Purge":
				t.Packages = append(t.Packages, namesIn(value)...)
			case "End-Date":
				end, err := time.ParseInLocation("2006-01-02  15:04:05", value, time.Local)
				over = err != nil || end.Before(since.Truncate(time.Second))
			}
		}
		if !over && len(t.Packages) > 0 {
			all = append(all, t)
		}
	}
	return all
}
