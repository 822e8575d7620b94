# A lingering user's manager and services, which the baseline ran, run again after each scrub and each boot.

first_boot() {
	as "mkdir -p .config/systemd/user/default.target.wants; cd .config/systemd/user
		printf '%s\n' [Service] 'ExecStart=sh -c \"echo \$\$\$\$ >%t/daemon.pid; exec sleep 1d\"' [Install] WantedBy=default.target >daemon.service
		ln -s \$PWD/daemon.service default.target.wants/"
	loginctl enable-linger "$user"
	await daemon_runs
	enrol
	cp /testdata/systemd/scrub-boot@.service /etc/systemd/system/
	systemctl enable --quiet "scrub-boot@$user"

	# A job swaps the service for its own.
	with_manager "sed -i s/1d/2d/ .config/systemd/user/daemon.service; systemctl --user daemon-reload; systemctl --user restart daemon"
	verify
	daemon_runs

	# A job ends it all.
	as "loginctl disable-linger $user; kill -KILL $(systemctl show -P MainPID "user@$(id -u "$user")") || true"
	verify
	test -e "/var/lib/systemd/linger/$user"
	daemon_runs
	exits 0 scrub audit --all --user "$user"
}

second_boot() {
	# Two units record the boot at once, and neither fails.
	for unit in "scrub-boot@$user" "scrub-boot-$user"; do
		systemctl is-active "$unit" || fail "$(journalctl -q -u "$unit")"
	done
	exits 0 scrub audit --all --user "$user"
	daemon_runs
	loginctl disable-linger "$user"
}

with_manager() { as "export XDG_RUNTIME_DIR=/run/user/\$UID; $*"; }

daemon_runs() {
	local pid && pid=$(pgrep -u "$user" -fx 'sleep 1d') && [[ $pid == "$(<"/run/user/$(id -u "$user")/daemon.pid")" ]]
}
