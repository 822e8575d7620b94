package discover

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Cache is a folder in which a tool keeps what it can fetch or build again, and no setting or login.
type Cache struct {
	Tool, Path string
	// Parts are the names in it that hold most of that, for where the whole cannot be taken.
	Parts []string
}

// variables are NAME=VALUE entries, of which the last for a name counts.
type variables []string

func (v variables) value(name string) string {
	for _, entry := range slices.Backward(v) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// place returns the value of the first of some variables that is set, or else the usual place.
func (v variables) place(usual string, names ...string) string {
	for _, name := range names {
		if value := v.value(name); value != "" {
			return value
		}
	}
	return usual
}

// UsualCaches returns where the usual build tools would keep theirs, for a user with this home and
// these variables, whether or not they exist. It runs no tool and reads no tool's settings. A path
// is as a variable gives it, so it may be relative.
//
// Each is a folder that may exist while it is empty, and may be a mount of its own. That rules out
// pnpm's home, for one: pnpm takes a store elsewhere if it cannot link a workspace's file into that.
func UsualCaches(home string, environ []string) []Cache {
	v := variables(environ)
	cache, data := v.place(home+"/.cache", "XDG_CACHE_HOME"), v.place(home+"/.local/share", "XDG_DATA_HOME")
	gopath, _, _ := strings.Cut(v.place(home+"/go", "GOPATH"), ":")
	cargo, gradle := v.place(home+"/.cargo", "CARGO_HOME"), v.place(home+"/.gradle", "GRADLE_USER_HOME")
	berry := home + "/.yarn/berry"
	if v.value("XDG_DATA_HOME") != "" {
		berry = data + "/yarn/berry"
	}
	all := []Cache{
		{Tool: "Go", Path: v.place(cache+"/go-build", "GOCACHE")},
		{Tool: "Go", Path: v.place(gopath+"/pkg/mod", "GOMODCACHE")},
		{Tool: "npm", Path: v.place(home+"/.npm", "npm_config_cache", "NPM_CONFIG_CACHE") + "/_cacache"},
		{Tool: "pnpm", Path: v.place(v.place(data+"/pnpm", "PNPM_HOME")+"/store", "npm_config_store_dir", "NPM_CONFIG_STORE_DIR")},
		{Tool: "Yarn", Path: v.place(cache+"/yarn", "YARN_CACHE_FOLDER")},
		{Tool: "Yarn", Path: v.place(berry, "YARN_GLOBAL_FOLDER")},
		{Tool: "pip", Path: v.place(cache+"/pip", "PIP_CACHE_DIR")},
		{Tool: "uv", Path: v.place(cache+"/uv", "UV_CACHE_DIR")},
		{Tool: "Cargo", Path: cargo + "/registry"},
		{Tool: "Cargo", Path: cargo + "/git"},
		{Tool: "sccache", Path: v.place(cache+"/sccache", "SCCACHE_DIR")},
		{Tool: "Gradle", Path: gradle + "/caches"},
		{Tool: "Gradle", Path: gradle + "/wrapper"},
		{Tool: "Maven", Path: cmp.Or(v.mavenRepository(), home+"/.m2/repository")},
		{Tool: "Bazel", Path: cache + "/bazel"},
	}
	all = append(all, v.ccache(home, cache)...)
	if tools := v.place("", "RUNNER_TOOL_CACHE", "RUNNER_TOOLSDIRECTORY", "AGENT_TOOLSDIRECTORY"); tools != "" {
		all = append(all, Cache{"the runner", tools, []string{"go", "node", "Python", "Java_Temurin-Hotspot_jdk"}})
	}
	return all
}

func (v variables) mavenRepository() (path string) {
	for word := range strings.FieldsSeq(v.value("MAVEN_OPTS") + " " + v.value("MAVEN_ARGS")) {
		if value, ok := strings.CutPrefix(word, "-Dmaven.repo.local="); ok {
			path = value
		}
	}
	return path
}

// ccache goes to ~/.ccache whenever that exists, so it is named only if it does. There, and in
// CCACHE_DIR, ccache also reads its settings. Beside those the cache is the folders 0 to f.
func (v variables) ccache(home, cache string) (all []Cache) {
	folder := cache + "/ccache"
	if info, err := os.Stat(home + "/.ccache"); err == nil && info.IsDir() {
		folder = home + "/.ccache"
	}
	folder = v.place(folder, "CCACHE_DIR")
	if _, err := os.Lstat(filepath.Join(folder, "ccache.conf")); err != nil {
		return []Cache{{Tool: "ccache", Path: folder}}
	}
	for _, digit := range "0123456789abcdef" {
		all = append(all, Cache{Tool: "ccache", Path: folder + "/" + string(digit)})
	}
	return all
}
