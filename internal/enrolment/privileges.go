package enrolment

import (
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/rules"
)

const (
	sudoGap    = "sudo"
	systemCure = "scrub compares the system if it runs as root, once `scrub baseline update` has recorded those rights"
)

// waysToRoot names each way in which tasks can write anywhere, as its gap is named.
func (s Setup) waysToRoot(privileges []string) []string {
	if s.User.UID == 0 {
		return append([]string{discover.RestOfSystem}, privileges...)
	}
	return privileges
}

// seesSystem reports whether scrub can read all that root can write.
func (s Setup) seesSystem() bool { return os.Geteuid() == 0 && !s.FilesOnly }

// ComparesSystem reports whether tasks can be root, and the policy does not waive what they do as root.
func (e *Enrolment) ComparesSystem() bool {
	ways := e.waysToRoot(e.Baseline.Privileges)
	if e.User.UID == 0 { // a socket gives root nothing more
		ways = ways[:1]
	}
	return e.seesSystem() && slices.ContainsFunc(ways, func(way string) bool { return e.Policy.WholeSystem || !e.acknowledges(way) })
}

// HasRoot reports whether a task's own processes can be root, as against its containers.
func (e *Enrolment) HasRoot() bool {
	return e.User.UID == 0 || slices.Contains(e.Baseline.Privileges, sudoGap)
}

func (s Setup) acknowledges(gap string) bool {
	return slices.ContainsFunc(s.Policy.Keep, func(k rules.Keep) bool {
		return k.Gap != "" && (k.Gap == gap || pattern.Path(s.User.Expand(k.Gap), gap))
	})
}

// OpenGaps returns the gaps less those that comparing the system closes, given the privileges on
// record. A daemon that the policy does not name still holds what nothing compares.
func (s Setup) OpenGaps(gaps []audit.Gap, privileges []string) []audit.Gap {
	named := s.DaemonSocket()
	return slices.DeleteFunc(slices.Clone(gaps), func(gap audit.Gap) bool {
		closable := gap.Name == sudoGap || gap.Name == discover.RestOfSystem || gap.Name == named
		return closable && s.seesSystem() && slices.Contains(s.waysToRoot(privileges), gap.Name)
	})
}
