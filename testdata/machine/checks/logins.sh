# The user manager and runtime folder of a login, on a machine that had neither at its baseline.

first_boot() {
	local uid && uid=$(id -u "$user")
	enrol
	echo "$user ALL=(root) NOPASSWD: /usr/bin/scrub" >"/etc/sudoers.d/$user"
	printf '[[keep]]\ngap = "sudo"\nwhy = "to call scrub"\n' >>"/etc/scrub/$user.toml"
	exits 0 scrub baseline update --yes --user "$user"

	# The login that calls scrub keeps its manager, and loses what a job gave that.
	exits 0 login "
		manager=\$(systemctl show -P MainPID user@$uid)
		sudo scrub audit --all --user $user
		echo $(marker file) >/run/user/$uid/auth.json
		systemctl --user set-environment LEFT=$(marker variable)
		systemd-run --user --unit left sleep 1000
		sudo scrub --verify --all --user $user
		test \$manager = \$(systemctl show -P MainPID user@$uid)
		systemd-run --user --wait true
		echo STATE; systemctl --user show-environment; systemctl --user list-units; ls /run/user/$uid"
	output=${output##*STATE}
	lacks LEFT left.service auth.json

	# From outside it is all residue, and systemd is left with no failure.
	login "loginctl enable-linger; echo $(marker file) >/run/user/$uid/auth.json"
	verify
	says "lingering of $user"
	refute test -e "/var/lib/systemd/linger/$user"
	refute test -e "/run/user/$uid"
	[[ $(systemctl is-active "user@$uid") == inactive ]] || fail "$(systemctl status "user@$uid")"
	refute grep "user@$uid.service: Failed" <(journalctl -q -u "user@$uid")

	# logind removes a user's IPC objects some time after the last login. That is over before the verdict.
	delay_logouts 28
	login true
	verify
	lacks UserStopDelaySec
	refute test -e "/run/systemd/users/$uid"
	as "touch /dev/shm/next"
	sleep 28
	rm /dev/shm/next

	# A delay that is too long to wait for is named.
	delay_logouts 1h
	login true
	verify
	says UserStopDelaySec

	rm -r "/etc/sudoers.d/$user" /run/systemd/logind.conf.d
	systemctl restart systemd-logind
}

delay_logouts() {
	mkdir -p /run/systemd/logind.conf.d
	printf '[Login]\nUserStopDelaySec=%s\n' "$1" >/run/systemd/logind.conf.d/delay.conf
	systemctl restart systemd-logind
}
