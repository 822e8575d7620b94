//go:build extra

package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestNpmCache(t *testing.T) { npmStory(t, cacheTell) }

func TestNpmBuildsStayWarmInViews(t *testing.T) { npmStory(t, cacheInViews) }

func npmStory(t *testing.T, tell func(*boxtest.Machine, cacheStory, func())) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"npm", "tar"}}, func(m *boxtest.Machine) {
		url, stop := cacheServe("/srv/registry")
		m.Sh(`mkdir -p /srv/registry/package; cd /srv/registry
			for name in good evil; do
				echo '{"name": "'$name'", "version": "1.0.0"}' > package/package.json; echo "module.exports = '$name'" > package/index.js
				tar czf $name.tgz package
				sum=$(printf "$(sha512sum $name.tgz | cut -c1-128 | sed 's/../\\x&/g')" | base64 -w0)
				echo '{"name": "'$name'", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "'$name'", "version": "1.0.0",
					"dist": {"tarball": "` + url + `/'$name'.tgz", "integrity": "sha512-'$sum'"}}}}' > $name
			done`)
		npm := "npm --no-audit --no-fund --no-update-notifier --registry " + url
		const tarballs = "$(find ~/.npm/_cacache/content-v2 -type f)"
		tell(m, cacheStory{
			kind: "npm", path: "~/.npm/_cacache", lockfile: "package-lock.json",
			online:  "echo {} > package.json; " + npm + " install good; rm -r node_modules",
			offline: npm + ` ci --offline; node -p '"result: " + require("good")'`,
			tamper:  "echo poison | tee -a " + tarballs, tampered: "grep -rq poison ~/.npm",
			addEvil: npm + " install evil; grep -q evil package-lock.json", evil: "{ zcat -f " + tarballs + "; cat ~/.npm/_cacache/index-v5/*/*/* || :; } | grep -ac evil",
		}, stop)
	})
}

func TestCargoCache(t *testing.T) {
	needs := boxtest.Needs{Scrub: true, Root: true, Tools: []string{"cc", "tar", "/opt/rust/bin/cargo"}}
	if sysroot := cacheHost("rustc", "--print", "sysroot"); sysroot != "" {
		needs.Lend = map[string]string{"/opt/rust": sysroot}
	}
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		url, stop := cacheServe("/srv/registry")
		// "good" gets its word from a renamed, optional dependency, and only with a feature.
		m.Sh(`mkdir -p /srv/registry; cd /srv/registry; echo '{"dl": "` + url + `/{crate}-{version}.crate"}' > config.json
			publish() {
				mkdir -p $1-1.0.0/src ${1:0:2}/${1:2:2}; echo "$2" > $1-1.0.0/src/lib.rs
				printf '[package]\nname = "%s"\nversion = "1.0.0"\nedition = "2021"\n%b' $1 "$3" > $1-1.0.0/Cargo.toml
				tar czf $1-1.0.0.crate $1-1.0.0
				echo '{"name":"'$1'","vers":"1.0.0","cksum":"'$(sha256sum $1-1.0.0.crate | cut -c1-64)'",'"$4"'}' > ${1:0:2}/${1:2:2}/$1
			}
			publish evil '' '' '"deps":[],"features":{}'
			publish word '#[cfg(feature = "on")] pub const WORD: &str = "good";' '[features]\non = []' '"deps":[],"features":{"on":[]}'
			publish good 'pub use w::WORD;' \
				'[features]\ndefault = ["dep:w"]\n[target."cfg(unix)".dependencies.w]\npackage = "word"\nversion = "1"\noptional = true\nfeatures = ["on"]' \
				'"v":2,"features":{},"features2":{"default":["dep:w"]},"deps":[{"name":"w","package":"word","req":"^1","features":["on"],"optional":true,"default_features":true,"target":"cfg(unix)","kind":"normal"}]'`)
		const env = "export PATH=/opt/rust/bin:$PATH CARGO_TARGET_DIR=/tmp/target; "
		cacheTell(m, cacheStory{
			kind: "cargo", path: "~/.cargo/registry", lockfile: "Cargo.lock",
			online: env + `mkdir src .cargo; echo 'fn main() { println!("result: {}", good::WORD) }' > src/main.rs
				printf '[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+` + url + `/"\n' > .cargo/config.toml
				printf '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\ngood = "1"\n' > Cargo.toml; cargo run`,
			offline: env + "cargo run --offline --locked",
			tamper:  "echo // poison | tee -a ~/.cargo/registry/{cache/*/good*,src/*/word*/src/lib.rs,index/*/.cache/wo/rd/word}", tampered: "grep -rq poison ~/.cargo",
			addEvil: env + `echo 'evil = "1"' >> Cargo.toml; cargo fetch; grep -q evil Cargo.lock`, evil: "find ~/.cargo | grep evil",
		}, stop)
	})
}
