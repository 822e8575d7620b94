package cache

import (
	"context"
	"crypto"
	_ "crypto/sha1" // old lockfiles use it; forging a given file's SHA-1 is still out of reach
	_ "crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"github.com/scrub/scrub/internal/bounded"
)

type npmPackage struct {
	Integrity string `json:"integrity"`
}

// npmDependency is the nested form of lockfile version 1.
type npmDependency struct {
	npmPackage
	Dependencies map[string]npmDependency `json:"dependencies"`
}

// maxLockValues is enough for some 80,000 packages.
const maxLockValues = 2 << 20

var npmHashes = map[string]crypto.Hash{"sha1": crypto.SHA1, "sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512}

// parsePackageLock names a tarball "algorithm digest", as npm's cache does.
func parsePackageLock(text []byte) (Sums, error) {
	var lock struct {
		Version      int                      `json:"lockfileVersion"`
		Packages     map[string]npmPackage    `json:"packages"`
		Dependencies map[string]npmDependency `json:"dependencies"`
	}
	if err := bounded.CheckJSON(text, bounded.JSONLimits{Items: maxLockValues, Members: maxLockValues}); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &lock); err != nil || lock.Version < 1 {
		return nil, errors.New("it is not a package-lock.json or an npm-shrinkwrap.json")
	}
	var integrities []string
	for _, p := range lock.Packages {
		integrities = append(integrities, p.Integrity)
	}
	for queue := []map[string]npmDependency{lock.Dependencies}; len(queue) > 0; queue = queue[1:] {
		for _, d := range queue[0] {
			integrities, queue = append(integrities, d.Integrity), append(queue, d.Dependencies)
		}
	}
	sums := Sums{}
	for integrity := range strings.FieldsSeq(strings.Join(integrities, " ")) {
		algorithm, encoded, _ := strings.Cut(integrity, "-")
		encoded, _, _ = strings.Cut(encoded, "?")
		if hash := npmHashes[algorithm]; hash != 0 {
			sum, err := base64.StdEncoding.DecodeString(encoded)
			if err != nil || len(sum) != hash.Size() {
				return nil, errors.New("an integrity in it is damaged")
			}
			sums.add(algorithm+" "+hex.EncodeToString(sum), hex.EncodeToString(sum))
		}
	}
	return sums, nil
}

// npmLayout keeps tarballs only. npm finds them by a lockfile's integrity,
// without its index.
func npmLayout(root string, sums Sums) layout {
	content := "_cacache/content-v2"
	if path.Base(root) == "_cacache" {
		content = "content-v2"
	}
	items := map[string]item{}
	for name := range sums {
		if algorithm, sum, _ := strings.Cut(name, " "); npmHashes[algorithm] != 0 && len(sum) > 4 {
			items[strings.Join([]string{content, algorithm, sum[:2], sum[2:4], sum[4:]}, "/")] = item{name: name, digest: hexDigest(npmHashes[algorithm])}
		}
	}
	return layout{items: items}
}

func hexDigest(hash crypto.Hash) func(context.Context, *os.File, int64) (string, error) {
	return func(ctx context.Context, f *os.File, _ int64) (string, error) {
		h := hash.New()
		_, err := io.Copy(h, patient{ctx, f})
		return hex.EncodeToString(h.Sum(nil)), err
	}
}
