package verdict

import (
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
)

// Acknowledged returns the gaps that a policy accepts.
func Acknowledged(p *rules.Policy) (gaps []audit.Allowance) {
	for _, keep := range p.Keep {
		if keep.Gap != "" {
			gaps = append(gaps, audit.Allowance{Name: keep.Gap, Why: keep.Why})
		}
	}
	for _, folder := range p.SystemState {
		gaps = append(gaps, audit.Allowance{Name: folder, Why: "it is under system_state, so what a task puts there stays, unless the task is fresh"})
	}
	if p.FilesOnly {
		gaps = append(gaps, audit.Allowance{Name: "all but the files of the roots", Why: "the policy sets files_only, so nothing else is looked at"})
	}
	return gaps
}

// Kept returns a policy's other keeps, each named by its key and value, as in "path ~/.cache".
func Kept(p *rules.Policy) (keeps []audit.Allowance) {
	for _, k := range p.Keep {
		command := strings.Join(append([]string{k.Process}, k.Args...), " ")
		for _, subject := range [][2]string{
			{"path", k.Path}, {"process", command}, {"unit", k.Unit}, {"mount", k.Mount}, {"variable", k.Variable}, {"container", k.Container},
		} {
			if subject[1] != "" {
				keeps = append(keeps, audit.Allowance{Name: subject[0] + " " + subject[1], Why: k.Why})
			}
		}
	}
	return keeps
}
