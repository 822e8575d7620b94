#!/usr/bin/env bash
# Packs bin/ARCH/scrub and bin/share into dist/. Run it through `make dist`.
set -euo pipefail
umask 022
top=$PWD
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

# lay_out ARCH PREFIX
lay_out() {
	local doc=$2/share/doc/runner-scrub
	install -D -m 755 "bin/$1/scrub" "$2/bin/scrub"
	cp -R bin/share "$2/"
	mkdir -p "$doc/examples"
	cp -R README.md docs "$doc/"
	cp -R examples/harness examples/agent-sandbox packaging/container packaging/systemd "$doc/examples/"
	rm "$doc"/examples/agent-sandbox/test_*.py
	cp LICENSE "$doc/copyright"
	chmod -R u=rwX,go=rX "$2"
}

tarball() {
	local name=scrub_${VERSION}_linux_$1
	lay_out "$1" "$stage/$name"
	tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -c "$name" |
		gzip -9n >"dist/$name.tar.gz"
}

deb() {
	local usr=$stage/$1/usr
	lay_out "$1" "$usr"
	gzip -9n "$usr"/share/man/man1/*.1
	mv "$usr/share/zsh/site-functions" "$usr/share/zsh/vendor-completions"
	find "$usr" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	# To dpkg, a hyphen would start the packager's revision.
	(cd "$stage/$1" && ARCH=$1 VERSION=${VERSION//-/+} "$NFPM" package -f "$top/packaging/nfpm.yaml" -p deb -t "$top/dist")
}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf dist
mkdir dist
for arch; do
	tarball "$arch"
	deb "$arch"
done
cd dist
sha256sum -- *.tar.gz *.deb >SHA256SUMS
cat SHA256SUMS
