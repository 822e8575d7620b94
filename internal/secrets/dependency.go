package secrets

import (
	"path"
	"slices"
	"strings"
)

// packageFolders hold nothing but other people's code, and what was compiled from it.
var packageFolders = strings.Fields(`node_modules bower_components site-packages dist-packages vendor third_party deps _deps gems Pods
	.pub-cache .rustup .nvm .pyenv .rbenv .sdkman .conan2 .terraform/providers .terraform/modules .cache/pre-commit .cache/ms-playwright`)

// stores keep each package under its version or its hash, and may have logs and settings beside those.
var stores = strings.Fields(`_cacache .pnpm-store .ivy2 .ccache ccache sccache go-build hostedtoolcache _tool modules-2
	pkg/mod registry/src registry/cache git/checkouts .m2/repository .gradle/caches .gradle/wrapper .nuget/packages
	pnpm/store .yarn/cache .yarn/releases berry/cache install/cache .cache/pip .cache/uv .cache/yarn .cache/pypoetry .cache/deno .cache/composer
	.cache/coursier .cache/bazel`)

var (
	versionOrHash = lazily(`\d\.\d|[0-9a-f]{16}|[0-9a-v]{30}|(?:^|/)\d+/`)
	// These show a package wherever a variable has moved its store: a Go module, a tool in a runner's
	// tool cache, Bazel's and uv's packages, and an entry that is filed by its hash.
	packageLayout = lazily(`@v(?:\d[^/]*)?/|/\d+\.\d[^/]*/(?:x64|x86|arm64)/|/[0-9a-f]{32}/external/|/archive-v\d+/|/[0-9a-f]{1,2}/[0-9a-f]{16}[^/]*$`)
	looseObject   = lazily(`/objects/[0-9a-f]{2}/[0-9a-f]+$`)
)

// InDependency reports whether a path lies in a package that a task fetched, and did not write.
// The secrets in those are public examples. A version or a hash alone does not make one.
func InDependency(name string) bool {
	parts := strings.Split(name, "/")
	for i, part := range parts[:len(parts)-1] {
		pair := part
		if i > 0 {
			pair = parts[i-1] + "/" + part
		}
		among := func(folders []string) bool { return slices.Contains(folders, part) || slices.Contains(folders, pair) }
		packages := among(packageFolders) || strings.HasPrefix(pair, "lib/python")
		if packages && (i < len(parts)-2 || roleByName(name) != settings) {
			return true
		}
		if (packages || among(stores)) && versionOrHash().MatchString(strings.Join(parts[i+1:], "/")) {
			return true
		}
	}
	archive := slices.Contains([]string{".whl", ".crate", ".gem", ".nupkg"}, path.Ext(name))
	return archive || packageLayout().MatchString(name) && !looseObject().MatchString(name)
}
