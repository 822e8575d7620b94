# A job in place with sudo and Docker: its units stop, its prune loses nothing, and the admin's work stays.

first_boot() {
	echo "$user ALL=(ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$user"
	usermod --append --groups docker "$user"
	printf '[Service]\nExecStart=/bin/sleep 9100\n' | tee /etc/systemd/system/{installed,meanwhile}.service
	systemctl daemon-reload
	tar -C / -c bin/busybox | docker import - tools:1
	enrol --in-place
	units_of_a_job
	a_unit_of_unknown_origin
	a_prune
	systemctl stop admins
	docker rmi tools:1
	docker network rm admins
	rm "/etc/sudoers.d/$user" /etc/systemd/system/{installed,meanwhile}.service
}

task() { scrub run --user "$user" -- sh -exc "$*"; }

units_of_a_job() {
	systemd-run --unit admins sleep 9101
	exits 0 task "sudo systemd-run --unit jobs -E NOTE=$(marker unit) sleep 9102; sudo systemd-run --unit later --on-active=1h true
		sudo systemctl start installed; sudo systemctl set-environment NOTE=$(marker variable); timedatectl show"
	for unit in jobs.service later.timer installed.service; do refute systemctl is-active $unit; done
	refute grep left-by <(systemctl show-environment; systemctl show jobs)
	systemctl is-active admins
}

a_unit_of_unknown_origin() {
	scrub begin --user "$user"
	systemctl start meanwhile
	exits 1 scrub --verify --user "$user"
	says 'system unit meanwhile.service' 'systemctl stop meanwhile.service'
	systemctl is-active meanwhile
	systemctl stop meanwhile
}

a_prune() {
	docker network create --subnet 192.0.2.0/24 --label a=b admins
	local before && before=$(inventory)
	exits 0 task docker system prune --all --force
	says 'Deleted Networks' 'untagged: tools:1'
	[[ $(inventory) == "$before" ]] || fail "it is not as it was: $(inventory)"
}

inventory() { docker images --no-trunc --quiet tools:1 && docker network inspect --format '{{.IPAM.Config}} {{.Labels}}' admins; }
