package preset

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/scrub/scrub/internal/bounded"
	"github.com/scrub/scrub/internal/fault"
)

// GitLab's config.toml: reading it, and pointing its runners at scrub.

const gitlabFile = "config.toml"

type gitlabConfig struct {
	Concurrent int
	Runners    []gitlabEntry

	path string
	text []byte
}

type gitlabEntry struct {
	Name, Executor, Shell string
	Limit                 int
	Expires               time.Time `toml:"token_expires_at"`
	Builds                string    `toml:"builds_dir"`
	Cache                 string    `toml:"cache_dir"`
	PreGetSources         string    `toml:"pre_get_sources_script"`
	PreBuild              string    `toml:"pre_build_script"`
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
			text, err = setRunnerKeys(text, i, keys)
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

// statement is a key with its value, a table's header or a comment.
type statement struct {
	start  int      // of its line
	runner int      // the [[runners]] table that it belongs to, or -1
	key    []string // below that table
}

func statements(text []byte) (all []statement, err error) {
	parser := unstable.Parser{KeepComments: true}
	parser.Reset(text)
	var table []string
	runners := 0
	for parser.NextExpression() {
		node := parser.Expression()
		s, at := statement{runner: -1}, node.Raw.Offset
		var path []string
		if node.Kind != unstable.Comment {
			for parts := node.Key(); parts.Next(); {
				path, at = append(path, string(parts.Node().Data)), parts.Node().Raw.Offset
			}
		}
		switch node.Kind {
		case unstable.KeyValue:
			path = slices.Concat(table, path)
		case unstable.Table, unstable.ArrayTable:
			table = path
			if slices.Equal(path, []string{"runners"}) {
				runners++
			}
		default:
		}
		if len(path) > 0 && path[0] == "runners" {
			s.runner, s.key = runners-1, path[1:]
		}
		s.start = bytes.LastIndexByte(text[:at], '\n') + 1
		all = append(all, s)
	}
	return all, parser.Error()
}

func setRunnerKeys(text []byte, runner int, keys map[string]any) ([]byte, error) {
	all, err := statements(text)
	if err != nil {
		return nil, err
	}
	added, err := runnerLines(keys, bytes.Contains(text, []byte("\r\n")))
	if err != nil {
		return nil, err
	}
	edited := bytes.Clone(text[:all[0].start])
	for i, s := range all {
		lines := text[s.start:]
		if i+1 < len(all) {
			lines = text[s.start:all[i+1].start]
		}
		switch {
		case s.runner == runner && len(s.key) == 0:
			edited = slices.Concat(edited, lines, added)
			added = nil
		case s.runner != runner || !slices.Contains(slices.Collect(maps.Keys(keys)), s.key[0]):
			edited = append(edited, lines...)
		}
	}
	if added != nil {
		return nil, errors.New("it has no table for the runner")
	}
	return edited, toml.Unmarshal(edited, &gitlabConfig{})
}

func runnerLines(keys map[string]any, crlf bool) ([]byte, error) {
	set := maps.Clone(keys)
	maps.DeleteFunc(set, func(_ string, value any) bool { return value == nil })
	var flat, indented bytes.Buffer
	if err := toml.NewEncoder(&flat).SetTablesInline(true).Encode(set); err != nil {
		return nil, err
	}
	for line := range strings.Lines(flat.String()) {
		if crlf {
			line = strings.Replace(line, "\n", "\r\n", 1)
		}
		fmt.Fprint(&indented, "  ", line)
	}
	return indented.Bytes(), nil
}
