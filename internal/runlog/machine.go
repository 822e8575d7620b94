package runlog

import (
	"encoding/hex"
	"io"
	"os"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// thisMachine asks the running system and not the baseline, which clones share.
func thisMachine() audit.Machine {
	host, _ := os.Hostname() // the boot alone still tells machines apart
	return audit.Machine{Host: host, ID: machineID(), Boot: proc.Boot()}
}

// machineID returns "" unless the file holds an id. Containers and images often have none, and a
// task that is root may have put anything there.
func machineID() string {
	const digits = 32
	f, err := tree.OpenFile(enrolment.Resolved("/etc/machine-id"))
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, 2*digits)) // a part of an id is none
	id := strings.TrimSpace(string(text))
	_, err = hex.DecodeString(id)
	if err != nil || len(id) != digits {
		return ""
	}
	return id
}
