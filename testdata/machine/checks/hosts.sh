# Allowed hosts in a view of the whole system, for a client that knows of no proxy. A box cannot show
# this: as the real root it intercepts system calls itself.

first_boot() {
	mkdir /srv/site
	echo 'greetings from the host' >/srv/site/page
	systemd-run --quiet --unit site busybox httpd -f -p 127.0.0.9:8201 -h /srv/site
	cp /etc/hosts /root/hosts
	echo '127.0.0.9 listed.test unlisted.test' >>/etc/hosts
	enrol
	local fetch='get() { env -i busybox wget -qO- "http://$1/page"; }
		get listed.test:8201; if get unlisted.test:8201 || get listed.test:8202 || get 127.0.0.9:8201; then exit 1; fi'
	for account in "$user" root; do
		exits 0 scrub run --user "$user" --fresh --dir / --as "$account" --allow listed.test:8201 --receipt /root/receipt -- bash -ec "$fetch"
		says 'greetings from the host'
		exits 0 cat /root/receipt
		says '"listed.test:8201"' '"unlisted.test:8201"' '"listed.test:8202"'
	done

	exits 0 scrub begin --user "$user" --fresh --confine --holder $$
	exits 0 scrub exec --user "$user" --dir / --allow listed.test:8201 -- bash -ec "$fetch"
	says 'greetings from the host'
	exits 1 scrub exec --user "$user" --dir / -- env -i busybox wget -qO- http://listed.test:8201/page
	exits 0 scrub end --user "$user"
	systemctl stop site
	cat /root/hosts >/etc/hosts
	rm -r /srv/site /root/hosts /root/receipt
}
