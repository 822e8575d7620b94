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
	// A tmpfs is bounded unless the test gives it other bounds: the last option wins.
	"mount": `#!/bin/sh
case " $* " in *" -t tmpfs "*) set -- -o ` + box.TmpfsBounds + ` "$@"; esac
exec /bin/mount "$@"
`,
}
