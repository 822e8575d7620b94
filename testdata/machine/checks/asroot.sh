# Root of a view, on a real system: two tasks that are open together each install a package,
# and a third starts from the first one's snapshot.

first_boot() {
	/testdata/runners/debs.sh /srv/debs first second
	systemd-run --quiet --unit debs busybox httpd -f -p 127.0.0.1:8200 -h /srv/debs
	echo "$user:$(marker password)" | chpasswd
	enrol
	local one two
	one=$(open_task) two=$(open_task)
	install_in "$one" first &
	install_in "$two" second
	wait $!
	exits 0 in_task "$one" first '/opt/first/greet; test ! -e /opt/second; cat /var/lib/first/owner'
	says 'greetings from first'
	exits 0 in_task "$two" root 'dpkg -s second; test ! -e /opt/first; sudo -u second id; cat /sys/devices/system/cpu/online
		busybox httpd -p 80 -h /opt/second; busybox wget -qO- http://127.0.0.1/greet'
	says 'greetings from second'

	exits 0 in_task "$one" root 'cat /etc/shadow /etc/shadow- /etc/ssh/*_key /root/.ssh/* /var/lib/scrub/*/*.json /sys/firmware/dmi/tables/DMI 2>&1
		test -z "$(ls -A /var/lib/docker; ls -A /sys/kernel/debug)" || exit 1
		for change in "sysctl vm.swappiness=7" "date -s @0" "modprobe dummy" "ip link set lo mtu 1400" "hostname left" "mount -t tmpfs own /mnt" \
			"mknod /tmp/disk b 254 0" "head -c1 /dev/vda" "dmesg" "docker ps" "busctl list" "chattr +i /etc/hosts"; do
			if $change; then exit 1; fi
		done' +e
	lacks 'PRIVATE KEY' '$y$' '"tasks"' QEMU

	exits 0 scrub end --user "$user" --run "$one" --save installed
	exits 0 scrub run --user "$user" --from installed --dir / --as root -- sh -ec 'dpkg -s first; su first -c /opt/first/greet; test ! -e /opt/second'
	says 'greetings from first'
	exits 0 scrub end --user "$user" --run "$two"
	refute dpkg -s first
	refute id second
	# The guest's Landlock has no rules for ports.
	local skipped=({time,cpu,memory,processes,print,output}-{under,over} connect-{listed,unlisted} send-udp socket-{path,abstract})
	exits 0 scrub probe --user "$user" --all --matrix <(printf '[expect]\n' && printf '%s = "skip"\n' "${skipped[@]}")
	says 'passed    root-sysctl' 'passed    root-device' 'passed    root-handle'
	systemctl stop debs
	rm -r /srv/debs
}

open_task() { scrub begin --user "$user" --fresh --confine --holder $$ --format json | sed -n 's/^  "run": "\(.*\)".*/\1/p'; }

# in_task RUN ACCOUNT SCRIPT [SHELL-OPTION]
in_task() { scrub exec --user "$user" --run "$1" --dir "$work" --as "$2" -- bash "${4:--e}" -c "$3"; }

install_in() {
	scrub exec --user "$user" --run "$1" --dir / --as root --allow 127.0.0.1:8200 -- bash -ec "
		echo 'deb [trusted=yes] http://127.0.0.1:8200 ./' >/etc/apt/sources.list; apt-get update; apt-get install --yes $2"
}
