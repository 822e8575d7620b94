package preset

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/bounded"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
)

func gitlabServing() *serving {
	return &serving{launch: launchGitLab, drain: syscall.SIGQUIT, verdict: gitlabVerdict, stream: syscall.Stderr}
}

// launchGitLab hands the runner a configuration in memory: its own is root's to read,
// may hold other runners' tokens, and lacks the hooks.
func launchGitLab(_ context.Context, r *Runner, _ *enrolment.Enrolment) (Launch, error) {
	text, name, err := gitlabConfigForOne(r)
	if err != nil {
		return Launch{}, err
	}
	fd, err := unix.MemfdCreate("config.toml", unix.MFD_CLOEXEC)
	if err != nil {
		return Launch{}, os.NewSyscallError("memfd_create", err)
	}
	config := os.NewFile(uintptr(fd), "config.toml")
	if _, err := config.Write(text); err != nil {
		return Launch{}, errors.Join(err, config.Close())
	}
	return Launch{
		Command: []string{"gitlab-runner", "run-single", "--config", "/proc/self/fd/3", "--runner", name, "--max-builds", "1"},
		Dir:     r.Home, Files: []*os.File{config},
	}, nil
}

func gitlabConfigForOne(r *Runner) (text []byte, name string, err error) {
	path := filepath.Join(r.Dir, "config.toml")
	var config struct {
		Runners []map[string]any `toml:"runners"`
	}
	text, err = readConfig(path)
	if err == nil {
		err = bounded.CheckTOML(text)
	}
	if err == nil {
		err = toml.Unmarshal(text, &config)
	}
	if err != nil {
		return nil, "", damaged(path, err)
	}
	config.Runners = slices.DeleteFunc(config.Runners, func(entry map[string]any) bool { return entry["executor"] != "shell" })
	if len(config.Runners) != 1 {
		return nil, "", fault.New(`leave one with executor = "shell"`, "serve starts one shell runner, and %s has %d", path, len(config.Runners))
	}
	entry := config.Runners[0]
	name, _ = entry["name"].(string)
	name = cmp.Or(name, r.User)
	entry["name"], entry["builds_dir"], entry["cache_dir"] = name, cmp.Or(r.WorkAlias, r.Work), r.Caches[0]
	for key, event := range map[string]string{"pre_get_sources_script": "pre-get-sources", "pre_build_script": "pre-build"} {
		own, _ := entry[key].(string)
		if hook := r.wrapperFolder() + "/" + event + ".sh"; !strings.Contains(own, hook) {
			entry[key] = hook + "\n" + own
		}
	}
	text, err = toml.Marshal(config)
	return text, name, err
}
