package boxtest

import "github.com/scrub/scrub/internal/box"

// scripts are on the PATH of every test's box.
var scripts = map[string]string{
	// `not COMMAND` succeeds if the command ran and failed. Unlike `!`, it ends a
	// script wherever it stands, and a misspelt command does not satisfy it.
	"not": `#!/bin/sh
"$@" && { echo "not: this succeeded: $*" >&2; exit 1; }
[ $? != 127 ]
`,
	// `await-helpers` is Machine.AwaitHelpers.
	"await-helpers": `#!/bin/sh
exec box.test await-helpers
`,
	// `detach PROGRAM [ARG]...` leaves a daemon without streams, and returns once that runs its
	// program and waits. The number comes from /proc, which in a view may count otherwise than $!.
	"detach": `#!/bin/bash -e
read -r pid < <(read -r own _ </proc/self/stat; echo "$own"; exec setsid "$@" </dev/null >/dev/null 2>&1)
while :; do
	read -r _ name state _ <"/proc/$pid/stat"
	[[ "$name $state" != "(${1##*/}) S" ]] || exit 0
	sleep .01
done
`,
	// A tmpfs is bounded unless the test gives it other bounds: the last option wins.
	"mount": `#!/bin/sh
case " $* " in *" -t tmpfs "*) set -- -o ` + box.TmpfsBounds + ` "$@"; esac
exec /bin/mount "$@"
`,
}
