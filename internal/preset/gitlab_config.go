package preset

import (
	"bytes"
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/scrub/scrub/internal/bounded"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/gitlabfile"
)

// GitLab's config.toml: reading it, and pointing its runners at scrub.

const gitlabFile = gitlabfile.Name

type gitlabConfig struct {
	Concurrent int
	Runners    []gitlabEntry

	path string
	text []byte
}

type gitlabEntry struct {
	Name, Executor, Shell string
	Limit                 int
	Builds                string `toml:"builds_dir"`
	Cache                 string `toml:"cache_dir"`
	PreGetSources         string `toml:"pre_get_sources_script"`
	PreBuild              string `toml:"pre_build_script"`
	Custom                struct {
		Prepare string `toml:"prepare_exec"`
		Run     string `toml:"run_exec"`
		Cleanup string `toml:"cleanup_exec"`
	}
}

// isLocal is false for the executors that run their jobs somewhere else.
func (e gitlabEntry) isLocal() bool { return e.Executor == "shell" || e.Executor == "custom" }

// lacksDriver reports whether scrub can become its executor, and displace nothing.
func (e gitlabEntry) lacksDriver() bool {
	return e.Executor == "shell" || e.Executor == "custom" && e.Custom.Run == ""
}

func readGitLabConfig(dir string) (*gitlabConfig, error) {
	c := &gitlabConfig{path: filepath.Join(dir, gitlabFile)}
	var err error
	c.text, err = readConfig(c.path)
	if err != nil {
		return c, err
	}
	if err := bounded.CheckTOML(c.text); err != nil {
		return c, damaged(c.path, err)
	}
	if err := toml.Unmarshal(c.text, c); err != nil {
		return c, damaged(c.path, err)
	}
	return c, nil
}

func (c *gitlabConfig) local() []gitlabEntry {
	return slices.DeleteFunc(slices.Clone(c.Runners), func(e gitlabEntry) bool { return !e.isLocal() })
}

// folders has the first that a local runner names. One that names none is given those.
func (c *gitlabConfig) folders() (shared gitlabEntry) {
	for _, e := range c.local() {
		shared.Builds, shared.Cache = cmp.Or(shared.Builds, e.Builds), cmp.Or(shared.Cache, e.Cache)
	}
	return shared
}

// check refuses what no executor of scrub's could run safely.
func (c *gitlabConfig) check() error {
	local, shared := c.local(), c.folders()
	for _, e := range local {
		switch {
		case c.Concurrent > 1 && (len(local) > 1 || e.Limit != 1):
			return fault.New("set concurrent = 1 in it; for more jobs at once, "+separate, "%s lets one user run %d jobs at once", c.path, c.Concurrent)
		case cmp.Or(e.Builds, shared.Builds) != shared.Builds || cmp.Or(e.Cache, shared.Cache) != shared.Cache:
			return fault.New("give them the same builds_dir and cache_dir, or "+separate, "the runners in %s have different folders", c.path)
		case !slices.Contains([]string{"", "bash", "sh"}, e.Shell):
			return fault.New(`set shell = "bash"`, "scrub runs jobs with bash, and %s asks for %q", c.path, e.Shell)
		}
	}
	return nil
}

// checkSole refuses the runners that would go offline with scrub's.
func (c *gitlabConfig) checkSole() error {
	for _, e := range c.Runners {
		if !e.isLocal() {
			return fault.New("leave out --serve, so that the service stays on; or give that runner a file and a service of its own (`gitlab-runner install --service NAME --config FILE`)",
				"%s also has the %s runner %q, which would go offline whenever serve stops the service", c.path, e.Executor, e.Name)
		}
	}
	return nil
}

// wireGitLab makes scrub the executor of each shell runner.
func wireGitLab(r *Runner) error {
	hooks := r.wrapperFolder()
	return editGitLab(r.Dir, func(e gitlabEntry) map[string]any {
		if !e.lacksDriver() {
			return nil
		}
		keys := map[string]any{
			"executor": "custom", "builds_dir": cmp.Or(r.WorkAlias, r.Work), "cache_dir": r.Caches[0],
			"custom": map[string]any{"prepare_exec": hooks + "/prepare.sh", "run_exec": hooks + "/run.sh", "cleanup_exec": hooks + "/cleanup.sh"},
		}
		for key, script := range map[string]string{"pre_get_sources_script": e.PreGetSources, "pre_build_script": e.PreBuild} {
			if strings.Contains(script, hooks) {
				keys[key] = strings.NewReplacer(hooks+"/pre-get-sources.sh", "true", hooks+"/pre-build.sh", "true").Replace(script)
			}
		}
		return keys
	})
}

// unwireGitLab gives those runners the shell executor back.
func unwireGitLab(r *Runner) error {
	return editGitLab(r.Dir, func(e gitlabEntry) map[string]any {
		if e.Custom.Run != r.wrapperFolder()+"/run.sh" {
			return nil
		}
		return map[string]any{"executor": "shell", "custom": nil}
	})
}

// editGitLab sets keys of each runner, or deletes those that are nil, and leaves all other lines as they are.
func editGitLab(dir string, keysFor func(gitlabEntry) map[string]any) error {
	c, err := readGitLabConfig(dir)
	if errors.Is(err, errAbsent) {
		return nil
	} else if err != nil {
		return err
	}
	text := c.text
	for i, e := range c.Runners {
		if keys := keysFor(e); keys != nil {
			text, err = gitlabfile.SetKeys(text, i, keys)
		}
		if err != nil {
			return fault.New("write each runner as a [[runners]] table, as `gitlab-runner register` does", "cannot edit %s: %w", c.path, err)
		}
	}
	if bytes.Equal(text, c.text) {
		return nil
	}
	return rewrite(c.path, text)
}
