# GitLab's own service, around the stand-in runner, with scrub as its executor and serve to start and stop it.

# install_package does what GitLab's package does on each installation and upgrade.
install_package() {
	systemctl disable --now --quiet gitlab-runner.service 2>/dev/null || true
	printf '%s\n' '[Service]' "ExecStart=/usr/bin/gitlab-runner run --user $user" Restart=always RestartSec=120 \
		'[Install]' WantedBy=multi-user.target >/etc/systemd/system/gitlab-runner.service
	systemctl daemon-reload
	systemctl enable --now --quiet gitlab-runner.service
}

# run_job SCRIPT waits for the runner, gives it a job, and leaves the job's log in $output.
run_job() {
	await in_phase idle
	journalctl --quiet --lines 1 --cursor-file /root/gitlab.cursor >/dev/null
	echo "acme/app push main $*" 1<>/root/gitlab.jobs
	output=''
	await job_has_ended
	echo "$output"
}

job_has_ended() {
	output+=$(journalctl --quiet --unit gitlab-runner.service --output cat --cursor-file /root/gitlab.cursor)
	[[ $output == *'job ended'* ]]
}

in_phase() { grep -q "\"phase\": \"$1\"" < <(scrub status --user "$user" --format json); }

first_boot() {
	local unit=scrub-serve-$user.service
	install -d -m 700 /etc/gitlab-runner /etc/systemd/system/gitlab-runner.service.d
	printf '[[runners]]\ntoken = "%s"\nexecutor = "shell"\n' "$(marker token)" >/etc/gitlab-runner/config.toml
	mkfifo /root/gitlab.jobs
	printf '#!/bin/bash\nexec /testdata/runners/gitlab/gitlab-runner "$@" <>/root/gitlab.jobs\n' | install /dev/stdin /usr/bin/gitlab-runner
	printf '[Service]\nEnvironment="HTTPS_PROXY=http://127.0.0.1:3128"\n' >/etc/systemd/system/gitlab-runner.service.d/proxy.conf
	install_package
	exits 0 scrub init --preset gitlab --serve --yes
	systemctl start "$unit"

	run_job 'echo "by $HTTPS_PROXY"; touch ~/left; cat /etc/gitlab-runner/config.toml || true'
	says 'by http://127.0.0.1:3128' 'job ended 0'
	lacks "$(marker token)"

	export -f install_package
	user=$user exits 0 scrub baseline update --user "$user" --wait -- bash -ec install_package
	run_job 'test ! -e ~/left'
	says 'job ended 0'
	lacks BROKEN
	systemctl is-active "$unit"

	await in_phase idle
	echo 'log WARNING: Checking for jobs... failed' 1<>/root/gitlab.jobs
	await in_phase failing
	exits 1 scrub status --user "$user"
	says 'cannot reach its server'
	systemctl stop "$unit"
	refute systemctl is-active gitlab-runner.service
}

second_boot() {
	run_job true
	says 'job ended 0'
	await in_phase idle
	exits 0 scrub status --user "$user"
}
