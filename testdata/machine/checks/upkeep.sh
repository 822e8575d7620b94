# A clean runner stays clean, with no edits, through a reboot, a package upgrade and the daily timers.

first_boot() {
	enrol_runner
	exits 0 job 'echo built >out; echo built >/tmp/upkeep-out'
	refute test -e /tmp/upkeep-out
	# What the runner writes after a job's last hook is residue.
	systemctl stop "actions.runner.$user.service"
	verify
}

second_boot() {
	untouched
	dpkg --install /opt/upgrades/*.deb
	untouched
	systemctl start $(systemctl list-units --type timer --plain --no-legend | sed 's/\.timer .*/.service/')
	run-parts /etc/cron.daily
	untouched
	verify --full
	exits 0 job true
}

# untouched is stricter than verify, which would pass by wiping what the system did.
untouched() { exits 0 scrub audit --all --user "$user"; }
