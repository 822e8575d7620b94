# Views as real root: of the roots, and of the whole system for a job with sudo.

first_boot() {
	as "mkdir -p $work/recorded; echo old >$work/recorded/f; ln $work/recorded/f $work/twin"
	enrol
	exits 0 in_view 'perl -e "rename q(recorded), q(moved) or die"; echo new >>twin; grep new moved/f; ! busctl list'
	lacks lesser
	exits 0 scrub log --user "$user" last
	says "$work/moved" "$work/recorded"
	exits 0 scrub run --user "$user" --fresh --confine --dir "$work" -- grep -x old twin
	exits 0 scrub audit --user "$user"
	scrub uninstall --user "$user" --yes --drop-held

	mkdir -p /opt/greeter/{DEBIAN,usr/bin}
	printf '%s\n' 'Package: greeter' 'Version: 1' 'Architecture: all' 'Maintainer: nobody' 'Description: test' >/opt/greeter/DEBIAN/control
	printf '#!/bin/sh\necho greetings\n' | install /dev/stdin /opt/greeter/usr/bin/greet
	printf '#!/bin/sh\nuseradd --system greeter\n' | install /dev/stdin /opt/greeter/DEBIAN/postinst
	dpkg-deb --build /opt/greeter /opt/greeter.deb
	echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/fresh
	# To hash these under emulation would take minutes.
	mkdir -p "/etc/scrub/$user.d"
	printf 'system_state = [%s]\n' "$(printf '"%s", ' /usr/lib/{modules,x86_64-linux-gnu} /usr/share /usr/sbin/dockerd /usr/bin/{docker,containerd,ctr})" >"/etc/scrub/$user.d/quick.toml"
	start_service early /var/lib/early/db nobody
	enrol --whole-system --no-boot-unit
	echo row >>/var/lib/early/db/table
	logger "$(marker logged)"
	ssh -n localhost true
	exits 0 in_view "sudo apt-get install -y /opt/greeter.deb; greet; echo $(marker etc) | sudo tee -a /etc/motd"
	says greetings 'a hostile task could edit scrub itself'
	exits 0 in_view 'test ! -e /usr/bin/greet; test -z "$(grep -sh -e greeter -e left-by /etc/passwd /etc/motd)"'
	refute dpkg -s greeter
	refute grep -q left-by /etc/motd
	refute id greeter
	exits 0 scrub log --user "$user" 1 --all
	says 'residue   package' persistence
	refute grep -q greeter /var/log/dpkg.log
	verify
	exits 0 journalctl --grep "$(marker logged)"
	exits 0 grep row /var/lib/early/db/table

	start_service late /srv/late/db root
	exits 2 scrub baseline update --user "$user" --yes
	says "a service's data in /srv/late/db"
	echo row >>/srv/late/db/table
	exits 2 scrub --verify --user "$user"
	says /srv/late/db system_state
	echo 'system_state = ["/srv/late/db"]' >"/etc/scrub/$user.d/late.toml"
	verify
	exits 0 grep row /srv/late/db/table
	systemctl stop early late
	rm -r /etc/sudoers.d/fresh "/etc/scrub/$user.d" /var/lib/early /srv/late
}

# start_service NAME FOLDER ACCOUNT starts one that holds a file in the folder open.
start_service() {
	install -d -o "$3" "$2"
	systemd-run --quiet --unit "$1" --uid "$3" sh -c "exec sleep infinity 3>>$2/table"
	await test -e "$2/table"
}

in_view() { scrub run --user "$user" --fresh --dir "$work" -- bash -ec "$*"; }
