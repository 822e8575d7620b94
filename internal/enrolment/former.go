package enrolment

import (
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/rules"
)

// filesOnlyKeep stands for files_only among a Reach's keeps.
const filesOnlyKeep = "all that is no file"

// Former returns the setup, less whatever it reaches beside files that the baseline did not:
// with the recorded ids, the keeps that have gone since, and no new container daemon.
func (e *Enrolment) Former() Setup {
	former, recorded := e.Setup, e.Baseline.Reach
	former.User, former.Policy = new(*e.User), new(*e.Policy)
	former.User.UID, former.User.SubUIDs = recorded.UID, recorded.SubUIDs
	if e.containerSocket() != recorded.Containers || !e.Baseline.LookedAt(aspect.ContainerDaemon) {
		former.Policy.Containers.Socket = ""
	}
	former.Policy.Keep = slices.Clone(e.Policy.Keep)
	for _, record := range e.Records() {
		for _, text := range record.Reach.Keeps {
			former.FilesOnly = former.FilesOnly || text == filesOnlyKeep
			former.Policy.Keep = append(former.Policy.Keep, parseKeep(text))
		}
	}
	return former
}

// parseKeep reads one of a Reach's keeps. A process's words are taken to hold no space; one that
// did matches nothing, so its process is residue.
func parseKeep(text string) rules.Keep {
	keep := rules.Keep{Why: "the recorded policy kept it"}
	switch kind, value, _ := strings.Cut(text, " "); kind {
	case "process":
		words := strings.Split(value, " ")
		keep.Process = words[0]
		keep.Args = append(keep.Args, words[1:]...)
	case "unit":
		keep.Unit = value
	case "mount":
		keep.Mount = value
	case "container":
		keep.Container = value
	}
	return keep
}
