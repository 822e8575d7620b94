package cache

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"io"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/bounded"

	"github.com/pelletier/go-toml/v2"
)

// Cargo cannot resolve even a locked build without its index, and an edited
// index can turn features on. No lockfile covers it, so it is rebuilt from the
// manifests in the crates that have matched.

const (
	cratesIO      = "https://github.com/rust-lang/crates.io-index"
	cratesIOHost  = "index.crates.io"
	cratesIOFiles = `{"dl":"https://static.crates.io/crates","api":"https://crates.io"}`
	// indexHeader is the cache's version, the index's, and an ETag that makes
	// Cargo fetch the whole file whenever it looks for something newer.
	indexHeader = "\x03\x02\x00\x00\x00Unknown\x00"
	maxManifest = 4 << 20
	maxURL      = 200
)

type indexEntry struct {
	Name        string              `json:"name"`
	Version     string              `json:"vers"`
	Deps        []indexDependency   `json:"deps"`
	Checksum    string              `json:"cksum"`
	Features    map[string][]string `json:"features"`
	Yanked      bool                `json:"yanked"`
	Links       string              `json:"links,omitempty"`
	RustVersion string              `json:"rust_version,omitempty"`
}

type indexDependency struct {
	Name            string   `json:"name"`
	Requirement     string   `json:"req"`
	Features        []string `json:"features"`
	Optional        bool     `json:"optional"`
	DefaultFeatures bool     `json:"default_features"`
	Target          string   `json:"target,omitempty"`
	Kind            string   `json:"kind"`
	Registry        string   `json:"registry,omitempty"`
	Package         string   `json:"package,omitempty"`
}

// dependencyTables holds strings or tables, which only `any` can.
type dependencyTables struct {
	Normal   map[string]any `toml:"dependencies"`
	Build    map[string]any `toml:"build-dependencies"`
	OldBuild map[string]any `toml:"build_dependencies"`
	Dev      map[string]any `toml:"dev-dependencies"`
	OldDev   map[string]any `toml:"dev_dependencies"`
}

// indexFile is where Cargo caches a crate's part of the index.
func indexFile(name string) string {
	name = strings.ToLower(name)
	switch len(name) {
	case 0, 1, 2:
		return ".cache/" + string(rune('0'+len(name))) + "/" + name
	case 3:
		return ".cache/3/" + name[:1] + "/" + name
	}
	return ".cache/" + name[:2] + "/" + name[2:4] + "/" + name
}

// summarise returns a crate's index entry, or "" if it cannot be made, in
// which case Cargo fetches it.
func summarise(crate io.ReaderAt, folder, source string) string {
	unzipped, err := gzip.NewReader(io.NewSectionReader(crate, 0, maxPackage))
	if err != nil {
		return ""
	}
	for archive := tar.NewReader(io.LimitReader(unzipped, maxPackage)); ; {
		header, err := archive.Next()
		if err != nil {
			return ""
		}
		if header.Name == folder+"/Cargo.toml" && header.Size <= maxManifest {
			manifest, _ := io.ReadAll(archive) // a part of one is refused below
			if int64(len(manifest)) < header.Size {
				return ""
			}
			return fromManifest(manifest, source)
		}
	}
}

func fromManifest(text []byte, source string) string {
	var manifest struct {
		dependencyTables
		Package struct {
			Name, Version, Links string
			RustVersion          string `toml:"rust-version"`
		}
		Features map[string][]string
		Target   map[string]dependencyTables
	}
	if bounded.CheckTOML(text) != nil || toml.Unmarshal(text, &manifest) != nil || manifest.Package.Name == "" {
		return ""
	}
	p := manifest.Package
	entry := indexEntry{Name: p.Name, Version: p.Version, Links: p.Links, RustVersion: p.RustVersion, Features: map[string][]string{}}
	for name, enables := range manifest.Features {
		entry.Features[name] = append([]string{}, enables...)
	}
	own := strings.TrimPrefix(source, "registry+")
	entry.Deps = manifest.list("", own)
	for _, target := range slices.Sorted(maps.Keys(manifest.Target)) {
		entry.Deps = append(entry.Deps, manifest.Target[target].list(target, own)...)
	}
	summary, _ := json.Marshal(entry) // strings and booleans always marshal
	return string(summary)
}

func (t dependencyTables) list(target, ownRegistry string) []indexDependency {
	all := []indexDependency{}
	kinds := []string{"normal", "build", "build", "dev", "dev"}
	for i, table := range []map[string]any{t.Normal, t.Build, t.OldBuild, t.Dev, t.OldDev} {
		for _, name := range slices.Sorted(maps.Keys(table)) {
			detail, _ := table[name].(map[string]any)
			text := func(value any) string { s, _ := value.(string); return s }
			is := func(key string, want bool) bool { value, ok := detail[key].(bool); return ok && value == want }
			d := indexDependency{
				Name: name, Kind: kinds[i], Target: target, Features: []string{}, Package: text(detail["package"]),
				Requirement: cmp.Or(text(table[name]), text(detail["version"]), "*"),
				Optional:    is("optional", true), DefaultFeatures: !is("default-features", false) && !is("default_features", false),
			}
			features, _ := detail["features"].([]any)
			for _, feature := range features {
				d.Features = append(d.Features, text(feature))
			}
			// A manifest's default is crates.io, and an index's is itself.
			if registry := cmp.Or(text(detail["registry-index"]), cratesIO); registry != ownRegistry {
				d.Registry = registry
			}
			all = append(all, d)
		}
	}
	return all
}

// rebuildIndex expects the crates in order, so that the result is the same each time.
func rebuildIndex(index string, crates []match, present map[string][]byte) map[string][]byte {
	files := map[string][]byte{}
	for _, crate := range crates {
		registry := path.Base(path.Dir(crate.rel))
		folder := index + registry + "/"
		config := registryConfig(registry[:strings.LastIndexByte(registry, '-')], present[folder+"config.json"])
		var entry indexEntry
		if config == nil || json.Unmarshal([]byte(crate.Description), &entry) != nil || !strings.HasPrefix(crate.name, entry.Name+" "+entry.Version+" ") {
			continue
		}
		entry.Checksum = crate.Digest
		line, _ := json.Marshal(entry) // it was just unmarshalled
		name := folder + indexFile(entry.Name)
		if files[name] == nil {
			files[name] = []byte(indexHeader)
		}
		files[name] = slices.Concat(files[name], []byte(entry.Version), []byte{0}, line, []byte{0})
		files[folder+"config.json"] = config
	}
	return files
}

// registryConfig returns what may stay of a registry's config.json, or nil.
// It decides where Cargo sends its token, so it may name no other host.
func registryConfig(host string, present []byte) []byte {
	if host == cratesIOHost {
		return []byte(cratesIOFiles)
	}
	var config struct {
		Download string `json:"dl"`
		API      string `json:"api,omitempty"`
		Auth     bool   `json:"auth-required,omitempty"`
	}
	onHost := func(address string) bool {
		u, err := url.Parse(address)
		if err != nil || len(address) > maxURL || strings.ContainsAny(address, `\?#`) {
			return false
		}
		local := host == "localhost" || host == "127.0.0.1"
		private := u.Scheme == "https" || u.Scheme == "http" && local
		return private && u.Hostname() == host && u.User == nil
	}
	if json.Unmarshal(present, &config) != nil || !onHost(config.Download) {
		return nil
	}
	if !onHost(config.API) {
		config.API = ""
	}
	text, _ := json.Marshal(config) // strings and booleans always marshal
	return text
}
