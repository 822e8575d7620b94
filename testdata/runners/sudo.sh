#!/bin/bash -e
# Makes the real sudo work in a box, where the host's files have no owner.
mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin
install -m 4755 /usr/bin/sudo /usr/local/sbin/sudo
install -m 644 "$(ls /usr/lib*/sudo/sudoers.so | head -n1)" /usr/local/sbin/sudoers.so
echo 'Plugin sudoers_policy /usr/local/sbin/sudoers.so' >/etc/sudo.conf
mkdir -p /etc/sudoers.d /etc/pam.d
printf '%s\n' 'Defaults env_reset, use_pty, !fqdn' '@includedir /etc/sudoers.d' >/etc/sudoers
chmod 440 /etc/sudoers
for service in sudo runuser-l; do
	printf '%s required pam_permit.so\n' auth account session >/etc/pam.d/$service
done
