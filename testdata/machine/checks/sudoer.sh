# A job with sudo: its processes end and its sysctls go back, and an operator's are left alone.

first_boot() {
	echo "$user ALL=(ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$user"
	enrol_runner
	local before && before=$(sysctl vm.swappiness vm.dirty_ratio net.ipv4.ip_forward net.ipv4.conf.all.accept_redirects)
	setsid -f sleep 9000 >/dev/null 2>&1
	exits 0 job 'sudo env -i setsid -f sleep 9001; sudo -u nobody setsid -f sleep 9002; sudo sleep 9003 &' \
		'sudo sysctl vm.swappiness=7 vm.dirty_bytes=10000000 net.ipv4.ip_forward=0'
	refute pgrep -f 'sleep 900[123]$'
	[[ $(sysctl vm.swappiness vm.dirty_ratio net.ipv4.ip_forward net.ipv4.conf.all.accept_redirects) == "$before" ]] || fail "a sysctl is not back"

	# This one shares the operator's control group.
	sysctl vm.swappiness=9
	scrub begin --user "$user"
	as 'sudo setsid -f sleep 9004 >/dev/null 2>&1; sudo sysctl vm.swappiness=8'
	verify
	says 'was "9", is "8"'
	refute pgrep -f 'sleep 9004$'
	[[ $(sysctl -n vm.swappiness) == 9 ]] || fail "the operator's sysctl was put back"
	kill "$(pgrep -fx 'sleep 9000')"

	exits 0 scrub baseline update --yes --user "$user"
	exits 0 scrub audit --user "$user"
	sysctl vm.swappiness=60
	rm "/etc/sudoers.d/$user"
}
