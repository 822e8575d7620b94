# A check is a file checks/NAME.sh that defines first_boot(), and may define second_boot(), which runs after the
# reboot. Both run as root under `set -e`. Each check has a guest of its own, and there an account,
# $user, named NAME, with an empty workspace, $work.

fail() { echo "$*" >&2 && exit 1; }

add_user() {
	useradd --create-home --shell /bin/bash "$user"
	install -d -o "$user" -g "$user" "$work" "/home/$user/.ssh"
	install -m 600 -o "$user" -g "$user" /root/.ssh/authorized_keys "/home/$user/.ssh/"
}

# exits CODE COMMAND... runs a command, shows its output and leaves it in $output.
exits() {
	local code=0
	echo "+ ${*:2}"
	output=$("${@:2}" 2>&1) || code=$?
	echo "$output"
	((code == $1)) || fail "it exited with $code, not $1"
}

# says and lacks test $output for each of some texts.
says() { for text; do [[ $output == *"$text"* ]] || fail "the output lacks: $text"; done; }
lacks() { for text; do [[ $output != *"$text"* ]] || fail "the output has: $text"; done; }

# refute COMMAND... stands in for `!`, which `set -e` ignores.
refute() { if "$@"; then fail "this should have failed: $*"; fi; }

# await COMMAND... repeats a command until it succeeds.
await() {
	local end=$((SECONDS + 600))
	until "$@"; do
		((SECONDS < end)) || fail "this never succeeded: $*"
		sleep 1
	done
}

# as SCRIPT runs it as the user, with no login session. login SCRIPT runs it in a real one.
as() { setpriv --reuid "$user" --regid "$user" --init-groups --reset-env bash -ec "cd; $*"; }
login() { ssh -n "$user@localhost" "set -e; $*"; }

enrol() { exits 0 scrub init --user "$user" --workspace "$work" --in-place --yes "$@"; }
verify() { exits 0 scrub --verify --all --user "$user" "$@"; }

# marker NAME prints a text to look for later.
marker() { echo "left-by-$user-$1"; }

# enrol_runner installs the stand-in GitHub runner as a service, and follows docs/reference/github-actions.md.
enrol_runner() {
	local dir=/home/$user/actions-runner unit=actions.runner.$user.service
	as "/testdata/runners/github/install.sh $dir; echo $unit >$dir/.service"
	cat >"/etc/systemd/system/$unit" <<-END
		[Unit]
		Requires=jobs-$user.socket
		After=jobs-$user.socket
		[Service]
		User=$user
		WorkingDirectory=$dir
		ExecStart=$dir/run.sh
		StandardInput=socket
		StandardOutput=append:/root/$user.log
		[Install]
		WantedBy=multi-user.target
	END
	printf '%s\n' '[Socket]' "ListenFIFO=/root/$user.jobs" "Service=$unit" >"/etc/systemd/system/jobs-$user.socket"
	touch "/root/$user.log"
	systemctl enable --quiet "$unit"
	exits 0 scrub init --preset github-actions --runner-dir "$dir" --yes
	grep ^ACTIONS_RUNNER_HOOK <<<"$output" >>"$dir/.env"
	systemctl start "$unit"
}

# job SCRIPT has the runner run one line as a job, prints the job's log and returns its code.
job() {
	local first=$(($(wc -l <"/root/$user.log") + 1))
	echo "acme/app $*" >"/root/$user.jobs"
	await job_ended $first
	sed -n "$first,\$ { /^summary: /!p }" "/root/$user.log"
	[[ $(tail -n 1 "/root/$user.log") == 'job ended 0' ]]
}

job_ended() { grep -q '^job ended' < <(tail -n "+$1" "/root/$user.log"); }

# feed_jobs_to UNIT prepares a unit of `scrub serve` for the stand-in, which reads its jobs from standard input.
feed_jobs_to() {
	local unit=$1
	touch "/root/$user.log"
	mkdir "/etc/systemd/system/$unit.d"
	printf '%s\n' '[Unit]' "Requires=jobs-$user.socket" "After=jobs-$user.socket" '[Service]' StandardInput=socket \
		"StandardOutput=append:/root/$user.log" StandardError=inherit >"/etc/systemd/system/$unit.d/jobs.conf"
	printf '%s\n' '[Socket]' "ListenFIFO=/root/$user.jobs" "Service=$unit" >"/etc/systemd/system/jobs-$user.socket"
	systemctl daemon-reload
}

send() { echo "acme/app $*" >"/root/$user.jobs"; }
