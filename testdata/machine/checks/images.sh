# What a saving job pulls from a registry stays warm for its repository, in a view and in place, and so does a build by
# the recipes of docs/reference/docker.md.

app=127.0.0.1:5000/app:1
show="docker run --rm --network host $app cat /version"

first_boot() {
	usermod --append --groups docker "$user"
	start_registry
	push first
	mkdir -p "/etc/scrub/$user.d"
	printf '%s\n' '[[warm]]' 'path = "~/.cache/images"' '[[keep]]' 'path = "/srv/registry/log"' 'why = "it logs"' >"/etc/scrub/$user.d/warm.toml"
	enrol
	images_before=$(docker images --all --quiet)
	pulls_in_a_view
	pulls_in_place
	builds
	stop_registry
}

start_registry() {
	printf '%s\n' '[Socket]' ListenStream=127.0.0.1:5000 Accept=yes >/etc/systemd/system/registry.socket
	printf '%s\n' '[Service]' 'ExecStart=-/testdata/registry answer' StandardInput=socket StandardError=null >/etc/systemd/system/registry@.service
	systemctl start registry.socket
}

stop_registry() {
	systemctl stop registry.socket
	rm -r /etc/systemd/system/registry{.socket,@.service} /srv/registry
}

push() {
	mkdir -p /root/pulled/{lower/bin,upper}
	cp -u /bin/busybox /root/pulled/lower/bin
	for name in sh cat sleep; do [[ -L /root/pulled/lower/bin/$name ]] || ln -s busybox /root/pulled/lower/bin/$name; done
	echo "$1" >/root/pulled/upper/version
	/testdata/registry push app:1 /root/pulled/{lower,upper}
}

in_view() { scrub run --user "$user" --fresh --dir "$work" "${@:2}" -- bash -ec "$1"; }

as_under_hooks() {
	local code=0
	scrub begin --user "$user" "${@:2}"
	as "cd $work; $1" || code=$?
	scrub end --user "$user" --exit $code && return $code
}

# downloads LAYERS WAY SCRIPT FLAG... runs a job, which must ask the registry, and leave no image.
downloads() {
	/testdata/registry asked >/dev/null
	exits 0 "${@:2}"
	local asked && asked=$(/testdata/registry asked)
	[[ $asked != 'manifests 0,'* && $asked == *"layers $1" ]] || fail "it asked for $asked, where $1 layers were due"
	[[ $(docker images --all --quiet) == "$images_before" ]] || fail "it left images: $(docker images --all)"
	lacks 'will not stay warm' 'could not be loaded'
}

pulls_in_a_view() {
	downloads 2 in_view "$show" --repository acme/app --save-warm
	downloads 0 in_view "$show" --repository acme/app
	says first
	downloads 2 as_under_hooks "test \"\$(docker images -aq)\" = '$images_before'; $show" --repository acme/other
}

pulls_in_place() {
	local over="echo planted >version; printf 'FROM scratch\nCOPY version /\n' >Dockerfile; DOCKER_BUILDKIT=1 docker build -q -t $app ."
	# Docker's log has lost the pull by the end.
	local busy="docker run -d --name busy --network host $app sleep 600; docker kill --signal CONT $(printf 'busy %.0s' {1..300}) >/dev/null"
	push second
	downloads 1 as_under_hooks "$show; $over" --repository acme/app --save-warm
	refute grep --recursive --quiet planted "/var/lib/scrub/$user/saved"
	downloads 1 as_under_hooks "$show; $busy" --repository acme/app --save-warm
	says second
	downloads 0 as_under_hooks "$show" --repository acme/app
	says second
}

builds() {
	build_twice 'Classic builder'
	if [[ $(docker info 2>&1) == *io.containerd.snapshotter* ]] && docker buildx version; then
		build_twice BuildKit
	fi
}

# The step that makes a random text must not run again, and the one after it must.
build_twice() {
	local recipe && recipe=$(/testdata/guide/recipe /testdata/docs/reference/docker.md "$1")
	local job="printf 'FROM $app\nRUN cat /proc/sys/kernel/random/uuid >/once\nCOPY source /\n' >Dockerfile
		$recipe
		echo built \$(docker run --rm --network host app cat /once /source)"
	downloads 2 in_view "echo one >source; $job" --repository "acme/${1% *}" --save-warm
	local built && built=$(grep '^built .* one$' <<<"$output")
	downloads 0 in_view "echo two >source; $job" --repository "acme/${1% *}"
	says "${built% one} two"
}
