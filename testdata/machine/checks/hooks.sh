# A job that takes the hooks out of its runner, and never reaches the last one.

unwire='echo SHAPED=yes >~/actions-runner/.env'
is_sound() { exits 0 job 'test -z "$SHAPED" -a -n "$ACTIONS_RUNNER_HOOK_JOB_STARTED"'; }
has_hooks() { grep -q JOB_STARTED "/home/$user/actions-runner/.env"; }
is_down() { [[ $(systemctl is-active "actions.runner.$user.service") =~ ^(inactive|failed)$ ]]; }

first_boot() {
	enrol_runner
	send "$unwire; echo $(marker first); kill -KILL \$WORKER"
	await grep -q "^$(marker first)" "/root/$user.log"
	await has_hooks
	await is_down # the socket starts it for the next job
	is_sound

	send "$unwire; echo $(marker second); sleep 3000"
	await grep -q "^$(marker second)" "/root/$user.log"
	systemctl kill --signal=KILL "actions.runner.$user.service" # with its watchdog, as a loss of power would
	await is_down
	refute has_hooks
}

second_boot() {
	await systemctl is-active --quiet "actions.runner.$user.service"
	has_hooks
	is_sound
}
