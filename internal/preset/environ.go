package preset

import (
	"cmp"
	"slices"

	"github.com/scrub/scrub/internal/sys/unitfile"
)

// Environ returns the variables that the runner adds for every job, as far as its settings tell.
func (r *Runner) Environ() (environ []string) {
	environ = unitfile.Read(r.Service).Environ()
	if r.System != githubName {
		return environ
	}
	for name, value := range githubVariables(r.Dir) {
		environ = append(environ, name+"="+value)
	}
	return append(environ, "RUNNER_TOOL_CACHE="+cmp.Or(slices.Concat(r.Caches, []string{r.Work + "/_tool"})...))
}
