# The service that init writes for `scrub serve`, around the stand-in GitHub runner.

first_boot() {
	local dir=/home/$user/actions-runner unit=scrub-serve-$user.service
	as "/testdata/runners/github/install.sh $dir"
	install -d -o "$user" /srv/served-data
	touch /srv/served-data/precious
	exits 0 scrub init --preset github-actions --serve --in-place --runner-dir "$dir" --yes
	says "systemctl start $unit"
	refute test -e "/etc/sudoers.d/scrub-$user"

	feed_jobs_to "$unit"
	systemctl start "$unit"
	await in_phase idle

	# scrub is killed in the middle of a job.
	send 'touch ~/left; setsid sleep 1d & sleep 2d'
	await pgrep -u "$user" -fx 'sleep 2d'
	local killed && killed=$(systemctl show -P MainPID "$unit")
	kill -KILL "$killed"
	await in_phase idle
	refute test "$(systemctl show -P MainPID "$unit")" = "$killed"
	refute pgrep -u "$user" -x sleep
	refute test -e "/home/$user/left"

	# Maintenance waits for a job.
	send 'touch ~/left; until test -e /run/served-go; do sleep 1; done; touch ~/later'
	await test -e "/home/$user/left"
	scrub baseline update --user "$user" --wait -- sh -ec "test ! -e /home/$user/later; touch /home/$user/tool" >/root/update.log 2>&1 &
	await grep -q 'waiting for the running job' /root/update.log
	refute test -e "/home/$user/tool"
	touch /run/served-go
	wait $!

	# A dirty machine takes no job, and goes on once it is mended.
	send 'touch /srv/served-data/left'
	await in_phase blocked
	send "echo $(marker queued)"
	exits 1 scrub status --user "$user"
	refute pgrep -u "$user"
	refute grep -q "$(marker queued)" "/root/$user.log"
	rm /srv/served-data/left
	await grep -q "$(marker queued)" "/root/$user.log"
	await in_phase idle
}

second_boot() {
	await in_phase idle
	exits 0 scrub status --user "$user"
	send "test -e ~/tool && touch ~/left && echo $(marker rebooted)"
	await grep -q "$(marker rebooted)" "/root/$user.log"
	systemctl stop "jobs-$user.socket" "scrub-serve-$user.service"
	test "$(systemctl show -P Result "scrub-serve-$user.service")" = success
	refute test -e "/home/$user/left"
	rm -r /srv/served-data
}

in_phase() { grep -q "\"phase\": \"$1\"" < <(scrub status --user "$user" --format json); }
