package cache

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/account"
)

// Propose describes each cache in the user's home that is not among the
// configured paths, and how to keep it warm. It goes by the tools' default
// places, and runs none of them.
func Propose(u *account.User, configured []string) (notes []string) {
	seen := func(path string) bool {
		abs := u.Expand(path)
		info, err := os.Lstat(abs)
		return err == nil && info.IsDir() && !slices.ContainsFunc(configured, func(c string) bool {
			return strings.HasPrefix(abs+"/", c+"/") || strings.HasPrefix(c, abs+"/")
		})
	}
	for _, c := range [][3]string{{"go", "~/go/pkg/mod", "go.sum"}, {"npm", "~/.npm/_cacache", "package-lock.json"}, {"cargo", "~/.cargo/registry", "Cargo.lock"}} {
		if seen(c[1]) {
			notes = append(notes, fmt.Sprintf("%s can stay warm and verified: add a [[cache]] with kind = %q, path = %q and lockfile = a %s that tasks cannot write", c[1], c[0], c[1], c[2]))
		}
	}
	for _, c := range [][3]string{
		{"~/.cache/uv", "uv keeps no archive that its lockfile hashes", "uv sync"},
		{"~/.local/share/pnpm/store", "only a writable index ties pnpm's files to its lockfile", "pnpm fetch"},
		{"~/.cache/pip", "pip's layout is not stable", "pip download"},
		{"~/.cache/yarn", "scrub does not read Yarn's lockfile", "yarn install"},
		{"~/.m2/repository", "Maven has no lockfile", "mvn dependency:go-offline"},
		{"~/.gradle/caches", "Gradle's lockfile has no hashes", "gradle build"},
		{"~/.cargo/git", "git dependencies have no checksum", "cargo fetch"},
		{"~/.cache/go-build", "no lockfile names build outputs", "go build ./..."},
		{"~/.cache/ccache", "no lockfile names build outputs", "make"},
		{"~/.ccache", "no lockfile names build outputs", "make"},
		{"~/.cache/sccache", "no lockfile names build outputs", "cargo build"},
	} {
		if seen(c[0]) {
			notes = append(notes, fmt.Sprintf("%s cannot be verified (%s), so each scrub puts it back to the baseline: to warm it, run `%s` on the clean machine and then `scrub baseline update`", c[0], c[1], c[2]))
		}
	}
	return notes
}
