package cache

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// The hashes of example.com/m v1.0.0, as the go command computes them.
const (
	moduleHash = "h1:fCHMqo5ggHEQvwcrsN81zr5orRk5lClR36KRHpfUjKg="
	goModHash  = "h1:flS2VctbRrTv+sBE+VKgxx6hlkMGPVz9MGOmzMYFg3k="
	goSum      = "example.com/m v1.0.0 " + moduleHash + "\nexample.com/m v1.0.0/go.mod " + goModHash + "\n"
)

var (
	someSum   = sha256.Sum256([]byte("some"))
	someHex   = fmt.Sprintf("%x", someSum)
	integrity = "sha256-" + base64.StdEncoding.EncodeToString(someSum[:])
	samples   = []struct {
		kind, text string
		want       Sums
	}{
		{"go", goSum + "\nexample.com/n v1.0.0 h2:later\n", Sums{"example.com/m v1.0.0": {moduleHash}, "example.com/m v1.0.0/go.mod": {goModHash}}},
		{"npm", `{"lockfileVersion": 3, "packages": {"": {"dependencies": {"a": "1"}}, "node_modules/a": {"integrity": "md5-x ` + integrity + `"}}}`, Sums{"sha256 " + someHex: {someHex}}},
		{"npm", `{"lockfileVersion": 1, "dependencies": {"a": {"dependencies": {"b": {"integrity": "` + integrity + `"}}}}}`, Sums{"sha256 " + someHex: {someHex}}},
		{"cargo", "version = 4\n[[package]]\nname = 'own'\nversion = '0.1.0'\n[[package]]\nname = 'a'\nversion = '1.0.0+x'\nsource = 's'\nchecksum = '" + someHex + "'\n", Sums{"a 1.0.0+x s": {someHex}}},
		{"cargo", "[[package]]\nname = 'a'\nversion = '1.0.0'\nsource = 's'\n[metadata]\n'checksum a 1.0.0 (s)' = '" + someHex + "'\n", Sums{"a 1.0.0 s": {someHex}}},
	}
)

func read(t *testing.T, kind, text string, budget int64) (Sums, error) {
	t.Helper()
	name := filepath.Join(t.TempDir(), "lock")
	k, err := Cache{Kind: kind}.kind()
	if err := errors.Join(err, os.WriteFile(name, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return readLockfile(name, k, &budget)
}

func TestLockfiles(t *testing.T) {
	for _, s := range samples {
		for _, text := range []string{s.text, "\uFEFF" + strings.ReplaceAll(s.text, "\n", "\r\n")} {
			if got, err := read(t, s.kind, text, 1000); err != nil || !reflect.DeepEqual(got, s.want) {
				t.Errorf("%q: got %v, %v", text, got, err)
			}
		}
		if _, err := read(t, s.kind, s.text, 10); err == nil {
			t.Errorf("%s: read past the limit", s.kind)
		}
	}
	for _, bad := range [][2]string{
		{"go", "a b"}, {"go", "../../etc v1.0.0 " + moduleHash}, {"go", "example.com/m v1.0.0 h1:short"},
		{"npm", ""}, {"npm", `{"name": "a package.json"}`}, {"npm", strings.Replace(samples[1].text, "sha256-", "sha512-", 1)},
		{"cargo", ""}, {"cargo", "[package]\nname = 'a Cargo.toml'"}, {"cargo", strings.Replace(samples[3].text, "'a'", "'../a'", 1)},
	} {
		if got, err := read(t, bad[0], bad[1], 1000); err == nil {
			t.Errorf("%q: got %v", bad, got)
		}
	}
}

// FuzzLockfile requires that no lockfile can name a path outside its cache.
func FuzzLockfile(f *testing.F) {
	for _, s := range samples {
		f.Add([]byte(s.text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, name := range []string{"go", "npm", "cargo"} {
			k, _ := Cache{Kind: name}.kind()
			sums, _ := k.parse(text)
			for rel, it := range k.layout("/cache", sums).items {
				if !filepath.IsLocal(rel) || filepath.Clean(rel) != rel || !it.derived() && len(sums[it.name]) == 0 {
					t.Errorf("%s: item %q, named %q", name, rel, it.name)
				}
			}
		}
	})
}

const manifest = `
[package]
name = "a"
version = "1.0.0"
links = "z"
[features]
default = []
x = ["dep:old"]
[dependencies]
b = "1"
old = { version = "0.2", package = "c", optional = true, default-features = false, features = ["f"], registry-index = "other" }
[target.'cfg(unix)'.build-dependencies.d]
version = "3"
`

func TestIndexEntryFromAManifest(t *testing.T) {
	want := indexEntry{Name: "a", Version: "1.0.0", Links: "z", Features: map[string][]string{"default": {}, "x": {"dep:old"}}, Deps: []indexDependency{
		{Name: "b", Requirement: "1", Features: []string{}, DefaultFeatures: true, Kind: "normal"},
		{Name: "old", Requirement: "0.2", Features: []string{"f"}, Optional: true, Kind: "normal", Registry: "other", Package: "c"},
		{Name: "d", Requirement: "3", Features: []string{}, DefaultFeatures: true, Kind: "build", Target: "cfg(unix)"},
	}}
	var got indexEntry
	if err := json.Unmarshal([]byte(fromManifest([]byte(manifest), "registry+"+cratesIO)), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzCrateManifest(f *testing.F) {
	f.Add([]byte(manifest))
	f.Fuzz(func(t *testing.T, text []byte) {
		if summary := fromManifest(text, "s"); summary != "" && (!json.Valid([]byte(summary)) || strings.Contains(summary, "\x00")) {
			t.Errorf("%q would break the index", summary)
		}
	})
}

func TestARegistrysConfigMayNameNoOtherHost(t *testing.T) {
	for present, want := range map[string]string{
		`{"dl": "https://r.example/dl", "api": "https://evil.example", "auth-required": true, "note": "x"}`: `{"dl":"https://r.example/dl","auth-required":true}`,
		`{"dl": "https://evil.example/dl"}`:           "",
		`{"dl": "https://r.example@evil.example/dl"}`: "",
		`{"dl": "http://r.example/dl"}`:               "",
		``:                                            "",
	} {
		if got := registryConfig("r.example", []byte(present)); string(got) != want || string(registryConfig("r.example", got)) != want {
			t.Errorf("%s: got %s", present, got)
		}
		if got := registryConfig(cratesIOHost, []byte(present)); string(got) != cratesIOFiles {
			t.Errorf("%s: got %s", present, got)
		}
	}
}

func TestStoredVersion1(t *testing.T) {
	memo, errMemo := os.ReadFile("../../../testdata/formats/cache-memo-v1.json")
	stored, errPins := os.ReadFile("../../../testdata/formats/pins-v1.json")
	pins, err := unseal[[]Sums](stored)
	if err := errors.Join(errMemo, errPins, err); err != nil || !reflect.DeepEqual(pins, []Sums{samples[0].want}) || OpenMemo(memo).old["state"] != (verified{moduleHash, "{}"}) {
		t.Fatalf("got %v, %v", pins, err)
	}
	if _, err := unseal[[]Sums]([]byte(strings.Replace(string(stored), `"version":1`, `"version":2`, 1))); !errors.Is(err, errNewer) {
		t.Errorf("a newer format gave %v", err)
	}
	for i := range stored {
		flipped := slices.Clone(stored)
		flipped[i] ^= 1
		if got, err := unseal[[]Sums](flipped); err == nil {
			t.Errorf("byte %d flipped gave %v", i, got)
		}
	}
}
