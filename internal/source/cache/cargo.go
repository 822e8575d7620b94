package cache

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/bounded"

	"github.com/pelletier/go-toml/v2"
)

var (
	crateName      = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w-]{1,64} \d[\w.+-]{0,128}$`) })
	registryFolder = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9.-]{1,100}-[0-9a-f]{16}$`) })
)

// parseCargoLock names a crate "name version source". A path or git dependency
// has no checksum, and so no entry.
func parseCargoLock(text []byte) (Sums, error) {
	var lock struct {
		Package  []struct{ Name, Version, Source, Checksum string }
		Metadata map[string]string // where the first format kept its checksums
	}
	if err := bounded.CheckTOML(text); err != nil {
		return nil, err
	}
	if err := toml.Unmarshal(text, &lock); err != nil || len(lock.Package) == 0 || !bytes.Contains(text, []byte("[[package]]")) {
		return nil, errors.New("it is not a Cargo.lock")
	}
	sums := Sums{}
	for i, p := range lock.Package {
		if p.Checksum == "" && len(lock.Metadata) > 0 {
			p.Checksum = lock.Metadata[fmt.Sprintf("checksum %s %s (%s)", p.Name, p.Version, p.Source)]
		}
		if p.Checksum == "" || p.Checksum == "<none>" {
			continue
		}
		sum, err := hex.DecodeString(p.Checksum)
		if err != nil || len(sum) != sha256.Size || !crateName().MatchString(p.Name+" "+p.Version) {
			return nil, fmt.Errorf("package %d has a damaged name, version or checksum", i+1)
		}
		sums.add(p.Name+" "+p.Version+" "+p.Source, hex.EncodeToString(sum))
	}
	return sums, nil
}

// cargoLayout keeps .crate files, and an index rebuilt from them. Cargo
// extracts them again by itself.
func cargoLayout(root string, sums Sums) layout {
	crates, index := "registry/cache/", "registry/index/"
	switch {
	case path.Base(root) == "registry":
		crates, index = "cache/", "index/"
	case strings.HasSuffix(root, "/registry/cache"):
		crates, index = "", ""
	}
	l := layout{items: map[string]item{}}
	for name := range sums {
		fields := strings.SplitN(name, " ", 3)
		if len(fields) != 3 {
			continue
		}
		folder, source := fields[0]+"-"+fields[1], fields[2]
		describe := func(f *os.File) string { return summarise(f, folder, source) }
		// Of two registries' crates with one name and version, only one is kept.
		if key := crates + "*/" + folder + ".crate"; name > l.items[key].name {
			l.items[key] = item{name: name, digest: hexDigest(crypto.SHA256), describe: describe}
		}
		if index != "" {
			l.items[index+"*/"+indexFile(fields[0])] = item{}
			l.items[index+"*/config.json"] = item{}
		}
	}
	// A registry's folder is named by its host and a hash that varies with Cargo's version.
	l.general = func(rel string) string {
		for _, parent := range []string{crates, index} {
			if below, ok := strings.CutPrefix(rel, parent); ok {
				if registry, _, _ := strings.Cut(below, "/"); registryFolder().MatchString(registry) {
					return parent + "*" + below[len(registry):]
				}
			}
		}
		return strings.ReplaceAll(rel, "*", "?") // a folder that is really named "*" is no registry
	}
	if index != "" {
		l.derive = func(matched []match, present map[string][]byte) map[string][]byte {
			return rebuildIndex(index, matched, present)
		}
	}
	return l
}
