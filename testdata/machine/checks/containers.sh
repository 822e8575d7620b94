# With the policy that init writes for a user in the docker group, nothing of one job is left in the daemon or, through
# it, in /tmp. What is older, and what root wrote there itself, stays.

first_boot() {
	usermod --append --groups docker "$user"
	import_image
	docker volume create older
	enrolled_while_down
	files_of_a_container
	files_of_a_container_that_has_gone
	files_of_witnessed_containers
	builds_swarms_and_plugins
	docker volume rm older
	docker rmi base:1
}

import_image() {
	mkdir -p /root/image/{bin,tmp} && cp /bin/busybox /root/image/bin
	chroot /root/image /bin/busybox --install -s /bin
	tar -C /root/image -c . | docker import - base:1
}

enrolled_while_down() {
	systemctl stop docker.socket docker.service
	enrol
	says 'is down'
	systemctl start docker.service
	exits 2 scrub --verify --user "$user"
	says 'was down when the baseline was recorded'
	docker volume inspect older >/dev/null
	exits 0 scrub baseline update --user "$user" --all --yes
}

files_of_a_container() {
	echo mine >/tmp/docker-before
	as "docker run --name job --network none -v data:/data -v /tmp:/t -v /var/tmp/made:/made base:1 \
		sh -c 'mkdir /t/docker-out; echo $(marker file) | tee /data/f /made/f /t/docker-out/f /t/docker-held'"
	echo mine >/tmp/docker-after
	sleep 600 </tmp/docker-held >/dev/null 2>&1 &
	verify
	says 'held open by sleep'
	kill $!
	for gone in /tmp/docker-out /var/tmp/made; do refute test -e $gone; done
	[[ $(docker ps --all --quiet; docker volume ls --quiet) == older ]]
	rm /tmp/docker-{before,after,held}
}

files_of_a_container_that_has_gone() {
	as "docker run --rm --network none -v /tmp:/t base:1 sh -c 'echo $(marker gone) >/t/docker-unknown'"
	exits 2 scrub --verify --user "$user"
	says /tmp/docker-unknown 'may have had the folder mounted'
	rm /tmp/docker-unknown
}

files_of_witnessed_containers() {
	local write="docker run --rm --network none -v /tmp:/t base:1 sh -c 'echo $(marker seen) >/t/docker-seen'"
	exits 0 scrub run --user "$user" -- sh -c "$write"
	refute test -e /tmp/docker-seen

	scrub begin --user "$user"
	as "$write; docker run --rm --detach --name waits --network none -v /tmp:/t:ro base:1 sleep 600"
	echo mine >/tmp/docker-meanwhile
	as 'docker rm --force waits'
	verify
	refute test -e /tmp/docker-seen
	refute pgrep --full '^scrub-supervisor'
	rm /tmp/docker-meanwhile
}

builds_swarms_and_plugins() {
	scrub begin --user "$user" # a swarm sets sysctls
	as "mkdir -p app plugin/rootfs; echo $(marker context) >app/file
		printf 'FROM base:1\nCOPY file /\nRUN --mount=type=cache,target=/c cp /file /c\n' >app/Dockerfile
		DOCKER_BUILDKIT=1 docker build --quiet --network none --tag app app
		echo '{\"entrypoint\": [\"/x\"], \"interface\": {\"socket\": \"x.sock\", \"types\": [\"docker.volumedriver/1.0\"]}}' >plugin/config.json
		touch plugin/rootfs/x; docker plugin create left plugin
		docker swarm init --advertise-addr 127.0.0.1 >/dev/null
		echo $(marker secret) | docker secret create token -; echo text | docker config create settings -
		docker service create --detach --no-resolve-image --name web --secret token --config settings base:1 sleep 600"
	await docker network inspect docker_gwbridge >/dev/null # the daemon makes it in its own time
	verify
	says build-cache 'plugin left' 'secret token' 'config settings' 'service web'
	[[ $(docker info --format '{{.Swarm.LocalNodeState}}') == inactive ]]
	[[ -z $(docker plugin ls --quiet; docker ps --all --quiet; docker system df --verbose --format '{{range .BuildCache}}{{.ID}}{{end}}') ]]
	refute grep --recursive --quiet "$(marker context)" /var/lib/docker/overlay2
}
