# What a job leaves with the system's daemons is undone, but for the journal, which is named.

first_boot() {
	crash
	enrol
	local before && before=$(dumps)
	as "logger $(marker journal); printf 'Subject: x\n\n$(marker mail)\n' | /usr/sbin/sendmail $user"
	crash
	await grep -qs "$(marker mail)" "/var/mail/$user"
	verify
	says "core dump" "/var/mail/$user" "Warning: the journal of $user is not wiped" SplitMode=none
	refute test -e "/var/mail/$user"
	[[ $(dumps) == "$before" ]] || fail "only the baseline's core dump should be left: $(dumps)"

	# The cure that it names works.
	as "journalctl -q | grep $(marker journal)"
	mkdir -p /run/systemd/journald.conf.d
	printf '[Journal]\nSplitMode=none\n' >/run/systemd/journald.conf.d/stores.conf
	systemctl restart systemd-journald
	chmod g-r /var/log/journal/*/user-"$(id -u "$user")"[.@]*
	as "logger $(marker later)"
	refute as "journalctl -q | grep left-by-$user"
	exits 0 scrub audit --all --user "$user"
	lacks "the journal of"
	rm /run/systemd/journald.conf.d/stores.conf
	systemctl restart systemd-journald
}

dumps() { compgen -G "/var/lib/systemd/coredump/core.*.$(id -u "$user").*" || true; }

crash() {
	local before && before=$(dumps)
	as 'ulimit -c unlimited; busybox sh -c "kill -SEGV \$\$" || true'
	await dumped_since "$before"
}

dumped_since() { [[ $(dumps) != "$1" && -z $(systemctl list-units --no-legend 'systemd-coredump@*') ]]; }
