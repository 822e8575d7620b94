package dockerproxy

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/scrub/scrub/internal/pattern"
)

func (t Task) root() string { return filepath.Clean(t.Root) }

// resolve returns the path at which the daemon finds what the task has at a path. Links are
// followed within the view, and what is missing stays missing, for the daemon to make or refuse.
func (t Task) resolve(path string) (string, error) {
	if !filepath.IsAbs(t.Root) {
		return "", refusal("use a volume", "this job has no view that a container can mount")
	}
	// The daemons clean a path before they follow it.
	resolved, err := securejoin.SecureJoin(t.root(), filepath.Clean(path))
	if err != nil {
		return "", failure(http.StatusBadRequest, "invalid mount source %s: %v", path, err)
	}
	inside := filepath.Join("/", strings.TrimPrefix(resolved, t.root()))
	switch {
	case isKernels(filepath.Clean(path)):
		return path, nil
	case isKernels(inside):
		return inside, nil
	}
	return resolved, nil
}

// isKernels reports whether a path is of a filesystem that stores no files, and has no view.
func isKernels(path string) bool {
	under := func(folder string) bool { return pattern.Within(folder, path) }
	return slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, under) && !under(sharedMemory)
}

const sharedMemory = "/dev/shm"

func (t Task) hasSharedMemory() bool {
	path, err := t.resolve(sharedMemory)
	if err != nil {
		return false
	}
	_, err = os.Stat(path)
	return err == nil
}

// rewrite points the paths and volumes of one request into the view. It keeps the first
// error, after which its results are not to be used.
type rewrite struct {
	*proxy
	asked map[string]string // for pathsLabel
	err   error
}

func (p *proxy) newRewrite() *rewrite { return &rewrite{proxy: p, asked: map[string]string{}} }

func (w *rewrite) check(err error) {
	if w.err == nil {
		w.err = err
	}
}

// path leaves an empty path, and refuses a relative one, which the daemon would take from its own folder.
func (w *rewrite) path(path string) string {
	if path == "" {
		return ""
	}
	if !filepath.IsAbs(path) {
		w.check(failure(http.StatusBadRequest, "invalid mount path: '%s' mount path must be absolute", path))
		return path
	}
	resolved, err := w.resolve(path)
	w.check(err)
	if strings.Count(resolved, ":") > strings.Count(path, ":") {
		w.check(refusal("rename what it leads to", "%s leads to a path with a colon, which the daemon would split", path))
	}
	if w.unviewed(resolved) != path {
		w.asked[resolved] = path
	}
	return resolved
}

// pathAt rewrites a member, if there is one.
func (w *rewrite) pathAt(d document, name string) {
	if path := d.text(name); path != "" {
		d[d.key(name)] = w.path(path)
	}
}

// options rewrites the folders that an overlay's options name.
func (w *rewrite) options(options []string) []string {
	for i, option := range options {
		name, value, _ := strings.Cut(option, "=")
		if name != "lowerdir" && name != "upperdir" && name != "workdir" {
			continue
		}
		folders := strings.Split(value, ":")
		for j, folder := range folders {
			folders[j] = w.path(folder)
		}
		options[i] = name + "=" + strings.Join(folders, ":")
	}
	return options
}

func (w *rewrite) optionList(list string) string {
	return strings.Join(w.options(strings.Split(list, ",")), ",")
}

// label marks what a request makes as the task's. It comes after the last path.
func (w *rewrite) label(body document) {
	labels := body.ensure("Labels")
	labels[ownerLabel] = w.ID
	delete(labels, pathsLabel)
	if len(w.asked) > 0 {
		paths, _ := json.Marshal(w.asked) // strings always encode
		labels[pathsLabel] = string(paths)
	}
}

// onMachine follows a path's links as the daemon does. One that cannot be followed is left for it to refuse.
func onMachine(path string) string {
	followed, err := securejoin.SecureJoin("/", path)
	if err != nil {
		return path
	}
	return followed
}
