#!/bin/bash -e
cd "$(dirname "$0")"
[ ! -f .path ] || PATH=$(cat .path) # as runsvc.sh does
echo 'bin/Runner.Listener run "$@"' >run-helper.sh
/bin/bash run-helper.sh "$@" || true
exit
