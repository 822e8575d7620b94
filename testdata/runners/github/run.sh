#!/bin/bash -e
cd "$(dirname "$0")"
echo 'bin/Runner.Listener run' >run-helper.sh
bash run-helper.sh
exit
