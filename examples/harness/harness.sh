#!/bin/bash
# An evaluation harness: harness.sh TASKS RESULTS MODEL AGENT [ARG]...
#
# Each folder in TASKS has a `set-up` and a `grade` script, and an `answer`. MODEL is the
# HOST:PORT of the model's API. Run it as root, on a machine that `scrub init` has enrolled.
set -euo pipefail
tasks=$(realpath "$1") results=$(realpath "$2") model=$3 agent=("${@:4}")
workspace=${WORKSPACE:-/workspace}

# Each call is a process of its own, which holds its task. So exec and end know which is meant.
evaluate() (
	name=$1 task=$tasks/$1
	scrub begin --fresh --confine --label "task=$name" >/dev/null
	trap 'scrub end --receipt "$results/$name.json" >/dev/null' EXIT
	scrub exec --dir "$workspace" -- "$task/set-up"
	scrub exec --dir "$workspace" --allow "$model" --env "MODEL=$model" --hide "$tasks" --tripwire "$task/answer" \
		--timeout 30m --diff "$results/$name.patch" -- "${agent[@]}" || true
	if scrub exec --dir "$workspace" -- "$task/grade"; then echo "$name passed"; else echo "$name failed"; fi
)

for task in "$tasks"/*/; do
	(($(jobs -rp | wc -l) < ${PARALLEL:-2})) || wait -n
	evaluate "$(basename "$task")" &
done
wait
