# Sourced as root of a box: serves Podman's API to everyone, with an image "base:1" that borrows /usr.
mkdir -p /etc/containers /var/cache /sys/fs/cgroup /opt/image/{usr,etc}
cat >/etc/containers/containers.conf <<END
[containers]
cgroups = "disabled"
netns = "none"
default_sysctls = []
default_ulimits = []
volumes = ["/usr:/usr:ro"]
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
END
printf '[storage]\ndriver = "vfs"\nrunroot = "/run/containers"\ngraphroot = "/var/lib/containers"\n' >/etc/containers/storage.conf
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >/etc/containers/policy.json
printf '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n' >/etc/containers/registries.conf # see ./registry
unshare -C mount -t cgroup2 -o ro x /sys/fs/cgroup
for name in bin lib lib64; do ln -s usr/$name /opt/image/$name; done
tar -C /opt/image -c . | podman import - base:1
mkdir -p /run/podman
podman system service --time 0 unix:///run/podman/podman.sock >/dev/null 2>&1 &
for _ in {1..3000}; do podman --remote version >/dev/null 2>&1 && break; sleep .01; done
chmod 666 /run/podman/podman.sock
