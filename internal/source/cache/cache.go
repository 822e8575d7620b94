// Package cache says which entries of a dependency cache match a trusted
// lockfile. It removes nothing itself.
//
// Only Go, npm and Cargo are covered. uv keeps no archive that its lockfile hashes, only a
// writable index ties pnpm's files to theirs, and no lockfile names build outputs. Other tools
// can check their own: Yarn 4 by each checksum in yarn.lock, and Yarn 1 by integrity with a
// yarn-offline-mirror; pip and uv with hashes and --no-index --find-links. Going by their source
// alone, so can Maven 3.9 with trusted checksums, and Gradle with verification-metadata.xml,
// which misses its binary metadata.
package cache

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/scrub/scrub/internal/sys/account"
)

// Cache is one [[cache]] of a policy, with absolute paths.
type Cache struct {
	Kind, Path, Lockfile string
	TrustCheckout        bool
	User                 *account.User
	// Warm says that it is a task's copy of a saved version, whose files have other names in the
	// store. No write through one of those reaches a later task.
	Warm bool
}

// Sums holds, for each package that lockfiles name, the digests that they allow.
type Sums map[string][]string

// maxDigests bounds the search in add. Honest lockfiles agree on one for each package.
const maxDigests = 16

func (s Sums) add(name, digest string) {
	if len(s[name]) < maxDigests && !slices.Contains(s[name], digest) {
		s[name] = append(s[name], digest)
	}
}

func (s Sums) addAll(more Sums) {
	for name, digests := range more {
		for _, digest := range digests {
			s.add(name, digest)
		}
	}
}

// lacking returns the packages of which more has a digest that s has not.
func (s Sums) lacking(more Sums) Sums {
	lacked := Sums{}
	for name, digests := range more {
		if slices.ContainsFunc(digests, func(digest string) bool { return !slices.Contains(s[name], digest) }) {
			lacked[name] = digests
		}
	}
	return lacked
}

// weight is about the bytes that the sums take in a pin.
func (s Sums) weight() (bytes int) {
	for name, digests := range s {
		bytes += len(name)
		for _, digest := range digests {
			bytes += len(digest)
		}
	}
	return bytes
}

// item is something that a lockfile lets stay.
type item struct {
	name string // in Sums
	// digest reads a file. It is nil for a tree and for a derived file.
	digest func(ctx context.Context, f *os.File, size int64) (string, error)
	// describe reads, from a file that has matched, what derive needs.
	describe func(f *os.File) string
	tree     string // for an extracted tree, what its files' names start with when hashed
}

func (i item) derived() bool { return i.digest == nil && i.tree == "" }

// layout is how one tool keeps its cache. Paths are relative to the cache.
type layout struct {
	items map[string]item
	// general, if set, maps a path to its key in items, or to a folder of one.
	general func(rel string) string
	// derive, if set, returns the files that the tool needs and that no lockfile
	// covers, given the items that matched and the derived files as they are.
	derive func(matched []match, present map[string][]byte) map[string][]byte
}

// match is an item that was found with a trusted digest.
type match struct {
	rel, name string
	verified
}

type kind struct {
	parse  func([]byte) (Sums, error)
	layout func(root string, sums Sums) layout
}

func (c Cache) kind() (kind, error) {
	switch c.Kind {
	case "go":
		return kind{parseGoSum, goLayout}, nil
	case "npm":
		return kind{parsePackageLock, npmLayout}, nil
	case "cargo":
		if path.Base(c.Path) == ".cargo" {
			return kind{}, fmt.Errorf("it also holds programs and settings; name %s/registry instead", c.Path)
		}
		return kind{parseCargoLock, cargoLayout}, nil
	}
	return kind{}, fmt.Errorf("%q is no kind of cache", c.Kind)
}

// maxPackage is the most that one package may hold. It is Go's own limit.
const maxPackage = 500 << 20

// patient is a reader that ends with its context.
type patient struct {
	ctx context.Context
	io.Reader
}

func (p patient) Read(buffer []byte) (int, error) {
	if err := p.ctx.Err(); err != nil {
		return 0, err
	}
	return p.Reader.Read(buffer)
}
