package discover

import (
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

var otherCheckout = &rules.Rule{
	ID: "other-checkout", Kind: rules.Workspace, Severity: rules.High,
	Risk: "The next task can read this repository's source and history, or change what a later job builds.",
}

var (
	// jobVariables are where GitHub, GitLab, Buildkite and Jenkins name the running job's folder.
	jobVariables = []string{"GITHUB_WORKSPACE", "CI_PROJECT_DIR", "BUILDKITE_BUILD_CHECKOUT_PATH", "WORKSPACE"}
	// workFolders are the names under which they keep all jobs' checkouts.
	workFolders = []string{"_work", "builds", "workspace"}
)

// otherCheckouts returns the outermost git checkouts in the home and the temp folders, and in and
// beside the workspaces. It leaves out the caller's own, and the tools that are installed with git.
func otherCheckouts(ctx context.Context, who tree.Access, catalogue *rules.Catalogue, workspaces, environ []string) []string {
	jobs := foldersIn(environ, jobVariables...)
	callers := slices.Concat(jobs, foldersIn(environ, "PWD"))
	var found []string
	for _, place := range slices.Concat([]string{who.Home}, tempFolders, workspaces) {
		found = append(found, checkoutsIn(ctx, who, place, slices.Contains(workspaces, place))...)
	}
	for _, folder := range slices.Concat(workspaces, jobs) {
		found = append(found, checkoutsIn(ctx, who, workFolderOf(folder), false)...)
	}
	found = slices.DeleteFunc(found, func(checkout string) bool {
		return checkout == who.Home || installedIn(who.Home, checkout) || catalogue.File(checkout) != nil
	})
	slices.Sort(found) // a folder comes before those in it
	var others, outermost []string
	for _, checkout := range found {
		if withinAny(outermost, checkout) {
			continue
		}
		outermost = append(outermost, checkout)
		holdsCaller := slices.ContainsFunc(callers, func(folder string) bool { return pattern.Within(checkout, folder) })
		if !holdsCaller && !withinAny(jobs, checkout) {
			others = append(others, checkout)
		}
	}
	return others
}

// checkoutsIn never searches the whole machine. Unless anyones, it keeps to the task user's folders.
func checkoutsIn(ctx context.Context, who tree.Access, top string, anyones bool) (found []string) {
	if top == "/" {
		return nil
	}
	var mu sync.Mutex
	_ = tree.Walk(ctx, top, func(e *tree.Entry) bool { // a place that is missing holds nothing
		reached := anyones || who.Owns(e.UID) || e.Path() == top
		if reached && e.Name == ".git" {
			mu.Lock()
			defer mu.Unlock()
			found = append(found, path.Dir(e.Path()))
		}
		return reached && e.Name != ".git"
	}, func(string, error) {}) // without a baseline no verdict is clean, whatever is missed
	return found
}

// workFolderOf returns the folder in which a workspace's neighbours lie.
func workFolderOf(workspace string) string {
	for folder := workspace; folder != "/"; folder = path.Dir(folder) {
		if slices.Contains(workFolders, path.Base(folder)) {
			return folder
		}
	}
	return path.Dir(workspace)
}

// installedIn reports whether a checkout lies in a hidden folder of a home, as ~/.nvm does, and
// in no runner's work folder there.
func installedIn(home, checkout string) bool {
	below, hidden := strings.CutPrefix(checkout, home+"/.")
	return hidden && !slices.ContainsFunc(strings.Split(below, "/"), func(name string) bool { return slices.Contains(workFolders, name) })
}

// foldersIn returns the real paths that some variables name.
func foldersIn(environ []string, names ...string) (folders []string) {
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if !slices.Contains(names, name) || !path.IsAbs(value) {
			continue
		}
		folder, err := filepath.EvalSymlinks(value)
		if err == nil {
			folders = append(folders, folder)
		}
	}
	return folders
}

func withinAny(folders []string, abs string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return pattern.Within(folder, abs) })
}
