package secrets

import (
	"path"
	"slices"
	"strings"
)

// packageFolders are where package managers keep other people's code, and what was compiled from it.
var packageFolders = strings.Fields(`node_modules bower_components site-packages dist-packages vendor third_party deps gems Pods
	_cacache .pnpm-store .pub-cache .rustup .nvm .pyenv .rbenv .sdkman .ivy2 .conan2 .ccache ccache sccache go-build hostedtoolcache _tool
	pkg/mod registry/src registry/cache git/checkouts .m2/repository .gradle/caches .gradle/wrapper .nuget/packages .terraform/providers .terraform/modules
	pnpm/store .yarn/cache .yarn/releases berry/cache install/cache .cache/pip .cache/uv .cache/yarn .cache/pypoetry .cache/deno .cache/composer
	.cache/coursier .cache/bazel .cache/pre-commit .cache/ms-playwright`)

// inDependency reports whether a path lies in a package that a task fetched, and did not write.
// The random passwords in those are public examples.
func inDependency(name string) bool {
	parts := strings.Split(name, "/")
	for i, part := range parts[:len(parts)-1] {
		_, version, _ := strings.Cut(part, "@v") // a Go module
		pair := ""
		if i > 0 {
			pair = parts[i-1] + "/" + part
		}
		if slices.Contains(packageFolders, part) || slices.Contains(packageFolders, pair) || strings.HasPrefix(pair, "lib/python") || part == "@v" || version != "" && isDigit(version[0]) {
			return true
		}
	}
	return slices.Contains([]string{".whl", ".crate", ".gem", ".nupkg"}, path.Ext(name))
}
