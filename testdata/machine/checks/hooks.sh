# A job that takes the hooks out of its runner, and never reaches the last one.

unwire='echo SHAPED=yes >~/actions-runner/.env'
is_sound() { exits 0 job 'test -z "$SHAPED" -a -n "$ACTIONS_RUNNER_HOOK_JOB_STARTED"'; }
has_hooks() { grep -q JOB_STARTED "/home/$user/actions-runner/.env"; }
is_down() { [[ $(systemctl is-active "actions.runner.$user.service") =~ ^(inactive|failed)$ ]]; }

hang() {
	send "$unwire; echo $(marker "$1"); sleep 3000"
	await grep -q "^$(marker "$1")" "/root/$user.log"
}

first_boot() {
	enrol_runner
	send "$unwire; echo $(marker first); kill -KILL \$WORKER"
	await grep -q "^$(marker first)" "/root/$user.log"
	await has_hooks
	await is_down # the socket starts it for the next job
	is_sound

	hang second
	systemctl kill --signal=KILL "actions.runner.$user.service" # with its watchdog
	await is_down
	has_hooks

	hang third
	mkdir "/run/systemd/system/actions.runner.$user.service.d"
	printf '%s
' '[Service]' ExecStopPost= >"/run/systemd/system/actions.runner.$user.service.d/z.conf" # as in a loss of power
	systemctl daemon-reload
	systemctl kill --signal=KILL "actions.runner.$user.service"
	await is_down
	refute has_hooks
}

second_boot() {
	await systemctl is-active --quiet "actions.runner.$user.service"
	has_hooks
	is_sound
}
