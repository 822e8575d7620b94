#!/bin/sh
# Runs one task in a pod of the pool, from outside it:
#
#	DIGEST=... TEAM=... task.sh POD COMMAND...
#
# It exits with the task's code, or 125 if the pod was unfit and the task did not
# run. A pod that does not prove clean, exit 3 among others, is replaced.
set -u
pod=$1
shift

in_pod() { kubectl exec "$pod" -c sandbox -- "$@"; }
scrub() { in_pod /opt/scrub/bin/scrub --expect "$DIGEST" "$@" >&2; }
replace() { kubectl delete pod "$pod" --wait=false >&2; }

scrub begin --repository "${REPOSITORY:-}" --team "${TEAM:-}" --trust "${TRUST:-}" || {
	replace
	exit 125
}
in_pod "$@"
code=$?
scrub --verify || replace
exit $code
