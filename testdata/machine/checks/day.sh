# An ordinary day under `serve`, with the defaults: jobs use sudo and Docker while an admin works. No job's work stays,
# all of the admin's does, and the runner stays online through a kill and a reboot.

first_boot() {
	local dir=/home/$user/actions-runner unit=scrub-serve-$user.service
	usermod --append --groups docker "$user"
	echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/day
	make_image
	make_package
	as "/testdata/runners/github/install.sh $dir"
	exits 0 scrub init --preset github-actions --serve --runner-dir "$dir" --yes
	refute grep -q 'gap *=' "/etc/scrub/$user.toml"
	feed_jobs_to "$unit"
	systemctl start "$unit"

	passes 'sudo apt-get install -y /opt/day-tool.deb; sudo service day-tool start; pgrep -x day-tool; sudo useradd day-job' \
		'echo 127.0.0.9 job.invalid | sudo tee -a /etc/hosts /root/.netrc; logger from-the-job || true' \
		'echo source >in; docker run --rm --network none -v "$PWD:/w" -v job-data:/d day:1 cp /w/in /w/out; grep source out' \
		'printf "FROM day:1\nRUN touch /built\n" | docker build --network none -t day:1 -'

	admin_works
	passes "$unseen" 'docker run --rm --network none day:1 test ! -e /built; docker system prune --all --force --volumes; grep admin /etc/motd'

	# scrub is killed while a job's container runs.
	send 'docker run -d --name job-db --network none -v "$PWD:/w" day:1 sleep 1d; sleep 2d'
	await pgrep -u "$user" -fx 'sleep 2d'
	kill -KILL "$(systemctl show -P MainPID "$unit")"
	passes "$unseen"
	only_the_admins_work_is_left
	test "$(sysctl -n vm.swappiness)" = 10
	mountpoint /mnt/day
	iptables --check INPUT --source 192.0.2.1 --jump DROP

	# The machine reboots while one runs that would start again.
	send 'docker run -d --restart always --name job-db --network none day:1 sleep 1d; sleep 2d'
	await pgrep -u "$user" -fx 'sleep 2d'
	mkdir "/run/systemd/system/$unit.d"
	printf '[Service]\nKillSignal=SIGKILL\n' >"/run/systemd/system/$unit.d/kill.conf"
	systemctl daemon-reload
}

second_boot() {
	passes "$unseen" 'sudo true; docker run --rm --network none day:1 true'
	only_the_admins_work_is_left
	await scrub status --user "$user"
	systemctl stop "jobs-$user.socket" "scrub-serve-$user.service"
	docker rm --force metrics
	docker volume rm metrics-data
	docker rmi day:1
	rm /etc/sudoers.d/day
}

unseen='test ! -e /usr/bin/day-tool -a ! -e in; sudo test ! -e /root/.netrc; test -z "$(grep -h -e job.invalid -e day-job /etc/hosts /etc/passwd)$(docker ps -aq -f name=job-db)"'

# passes LINE... has the runner run them as one job, which must succeed.
passes() {
	local before && before=$(grep -c '^job ended' "/root/$user.log" || true)
	send "$(printf '%s; ' "$@")"
	await more_jobs_than "$before"
	[[ $(grep '^job ended' "/root/$user.log" | tail -n 1) == 'job ended 0' ]] || fail "$(tail -n 40 "/root/$user.log")"
}

more_jobs_than() { (($(grep -c '^job ended' "/root/$user.log") > $1)); }

admin_works() {
	docker run -d --restart always --name metrics --network none -v metrics-data:/d day:1 sh -c 'echo row >>/d/table; exec sleep 1d'
	echo admin >/etc/motd
	mkdir /mnt/day
	mount -t tmpfs tmpfs /mnt/day
	sysctl -w vm.swappiness=10
	iptables --append INPUT --source 192.0.2.1 --jump DROP
}

only_the_admins_work_is_left() {
	await test "$(docker ps -a --format '{{.Names}} {{.State}}')" = 'metrics running'
	refute docker volume inspect job-data
	grep row "$(docker volume inspect --format '{{.Mountpoint}}' metrics-data)/table"
	refute dpkg -s day-tool
	refute id day-job
	refute grep -s job.invalid /etc/hosts /root/.netrc
	refute journalctl --quiet --grep from-the-job --identifier "$user"
	grep admin /etc/motd
}

make_image() {
	mkdir -p /root/day-image/bin
	cp /bin/busybox /root/day-image/bin
	chroot /root/day-image /bin/busybox --install -s /bin
	tar -C /root/day-image -c . | docker import - day:1
}

make_package() {
	mkdir -p /opt/day-tool/{DEBIAN,usr/bin,etc/init.d}
	printf '%s\n' 'Package: day-tool' 'Version: 1' 'Architecture: all' 'Maintainer: nobody' 'Description: test' >/opt/day-tool/DEBIAN/control
	cp /bin/sleep /opt/day-tool/usr/bin/day-tool
	printf '#!/bin/sh\nstart-stop-daemon --start --background --exec /usr/bin/day-tool -- 1d\n' | install /dev/stdin /opt/day-tool/etc/init.d/day-tool
	dpkg-deb --build /opt/day-tool /opt/day-tool.deb
}
