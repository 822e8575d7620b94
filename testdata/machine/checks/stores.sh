# What a job leaves with the system's daemons is undone, or out of the next job's reach.

first_boot() {
	crash
	enrol
	local before && before=$(dumps)
	as "logger $(marker journal); printf 'Subject: x\n\n$(marker mail)\n' | /usr/sbin/sendmail $user"
	crash
	await grep -qs "$(marker mail)" "/var/mail/$user"
	as "printf 'Subject: x\n\n$(marker queued)\n' | /usr/sbin/sendmail -bq $user"
	await as "journalctl -q | grep $(marker journal)"
	verify
	says "core dump" "/var/mail/$user" "queued mail"
	refute grep -rq "$(marker queued)" /var/spool/dma
	refute test -e "/var/mail/$user"
	[[ $(dumps) == "$before" ]] || fail "only the baseline's core dump should be left: $(dumps)"

	# The journal stays shut although journald opens the user's file anew, and the user joins a group that may read it.
	usermod --append --groups adm "$user"
	systemctl restart systemd-journald
	as "logger $(marker later)"
	await journalctl -q --grep "$(marker later)"
	refute as "journalctl -q | grep left-by-$user"
	exits 0 setpriv --reuid nobody --regid adm --clear-groups journalctl -q --grep "$(marker journal)"
	gpasswd --delete "$user" adm
	scrub uninstall --user "$user" --yes --drop-held
	as "journalctl -q | grep $(marker journal)"
}

dumps() { compgen -G "/var/lib/systemd/coredump/core.*.$(id -u "$user").*" || true; }

crash() {
	local before && before=$(dumps)
	as 'ulimit -c unlimited; busybox sh -c "kill -SEGV \$\$" || true'
	await dumped_since "$before"
}

dumped_since() { [[ $(dumps) != "$1" && -z $(systemctl list-units --no-legend 'systemd-coredump@*') ]]; }
