package cache

import (
	"fmt"
	"os"

	"github.com/scrub/scrub/internal/sys/account"
)

// Propose describes each cache in the user's home, and how to keep it warm. It
// goes by the tools' default places, and runs none of them.
func Propose(u *account.User) (notes []string) {
	seen := func(path string) bool {
		info, err := os.Lstat(u.Expand(path))
		return err == nil && info.IsDir()
	}
	for _, c := range [][3]string{{"go", "~/go/pkg/mod", "go.sum"}, {"npm", "~/.npm/_cacache", "package-lock.json"}, {"cargo", "~/.cargo/registry", "Cargo.lock"}} {
		if seen(c[1]) {
			notes = append(notes, fmt.Sprintf("Found %s. To keep it warm and verified, name a lockfile that tasks cannot write:\n[[cache]]\nkind = %q\npath = %q\nlockfile = %q", c[1], c[0], c[1], "/srv/trusted/"+c[2]))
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
			notes = append(notes, fmt.Sprintf("Found %s, which cannot be verified: %s.\nEach scrub puts it back to the baseline. To warm that, run `%s` as the task user under `scrub baseline update -- COMMAND`", c[0], c[1], c[2]))
		}
	}
	return notes
}
