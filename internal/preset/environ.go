package preset

import (
	"cmp"
	"path/filepath"
	"slices"
)

// Environ returns the variables that the runner adds for every job, as far as its settings tell.
func (r *Runner) Environ() (environ []string) {
	if r.System != githubName {
		return nil
	}
	dotenv, _ := readConfig(filepath.Join(r.Dir, ".env")) // absent until the operator wants it
	for name, value := range settings(dotenv) {
		environ = append(environ, name+"="+value)
	}
	return append(environ, "RUNNER_TOOL_CACHE="+cmp.Or(slices.Concat(r.Caches, []string{r.Work + "/_tool"})...))
}
