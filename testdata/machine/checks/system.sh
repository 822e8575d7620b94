# In place with sudo, the system's timers and upgrades leave a task clean, and its own edit does not.

first_boot() {
	echo "$user ALL=(ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$user"
	printf '%s\n' '[Service]' Type=oneshot 'ExecStart=/bin/mkdir /var/lib/report' >/etc/systemd/system/report.service
	printf '%s\n' '[Timer]' OnCalendar=yearly >/etc/systemd/system/report.timer
	systemctl daemon-reload
	systemctl start report.timer
	exits 0 scrub init --user "$user" --in-place --yes
	exits 0 scrub run --user "$user" -- sudo cat /etc/hostname

	exits 0 scrub begin --user "$user"
	systemctl start report.service logrotate.service dpkg-db-backup.service
	dpkg --install /opt/upgrades/cron_*.deb
	exits 0 scrub end --user "$user"

	exits 125 scrub run --user "$user" -- sudo touch /etc/left /var/lib/report/left
	says /etc/left /var/lib/report/left "scrub baseline accept --user $user /"
	rm /etc/left /var/lib/report/left
	exits 0 scrub run --user "$user" -- true

	systemctl stop report.timer
	rm -r /var/lib/report /etc/systemd/system/report.* "/etc/sudoers.d/$user"
}
