# Each job here is run with "make" to create its repository, with "commit" for a small change there, and
# with nothing as a runner would run it, in an empty folder or in the one that the last job has left.
set -eo pipefail
name=${0##*/}
origin=/opt/origins/$name
export PATH=/go-root/bin:/opt/rust/bin:$PATH GOROOT=/go-root GOPROXY=file:///go-proxy GOFLAGS=-mod=mod GOSUMDB=off GOTOOLCHAIN=local

if (($#)); then
	mkdir -p "$origin"
	cd "$origin"
	git init -q
	"do_$1"
	git add -A
	git commit -qm "$1"
else
	rm -rf "$name"
	git clone -q "$origin" "$name"
	cd "$name"
	do_build
fi
