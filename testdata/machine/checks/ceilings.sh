# A confined command's ceilings, kept by a cgroup.

first_boot() {
	enrol
	exits 0 scrub run --user "$user" --confine -- cat /proc/self/cgroup
	says /scrub-task-
	# Pages in pipes belong to no process, and to no file.
	exits 137 scrub run --user "$user" --memory 40MiB -- perl -e 'for (1 .. 90) { pipe my $r, my $w; fcntl $w, 1031, 1 << 20; $w->blocking(0); syswrite $w, "x" x (1 << 20); push @all, $r, $w } $x = "x" x (30 << 20); sleep 60'
	says 'memory ceiling'
	exits 0 scrub begin --user "$user" --fresh --confine --holder $$
	exits 137 scrub exec --user "$user" --memory 40MiB -- perl -e '$x = "x" x (90 << 20)'
	says 'memory ceiling'
	exits 0 scrub exec --user "$user" -- sh -c 'sleep 600 & head -c 90M /dev/zero > /tmp/cached'
	exits 0 scrub exec --user "$user" -- pgrep -xf 'sleep 600'
	exits 0 scrub end --user "$user"
	test -z "$(find /sys/fs/cgroup -name 'scrub-task-*')"
}
