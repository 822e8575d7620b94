package dockerproxy

import (
	"cmp"
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"
)

// createContainer serves Podman's pods too, whose requests have the same members.
func (p *proxy) createContainer(c *call) error {
	body, err := c.document()
	if err != nil {
		return err
	}
	w := p.newRewrite()
	if c.libpod {
		w.podmanSpec(body)
	} else {
		w.hostConfig(body)
	}
	w.label(body)
	if w.err != nil {
		return w.err
	}
	c.setDocument(body)
	if name := body.text("infra_image"); name != "" { // which Podman pulls itself
		t, err := p.track(name)
		if err != nil {
			return err
		}
		defer t.settle(false) //nolint:errcheck // else at the close
	}
	return p.forward(c, func(reply *http.Response) error {
		return editBody(reply, func(data []byte) ([]byte, error) {
			var made struct{ ID string }
			err := json.Unmarshal(data, &made)
			if err != nil {
				return nil, err
			}
			return data, p.noteContainer(p.life, made.ID)
		})
	})
}

// hostConfig rewrites a request of Docker's API.
func (w *rewrite) hostConfig(body document) {
	host := body.child("HostConfig")
	if host == nil { // old daemons then read its members from the top
		host = body
	}
	var targets []string
	for i, item := range host.list("Binds") {
		if bind, ok := item.(string); ok {
			host.list("Binds")[i] = w.bind(bind, host.text("VolumeDriver"))
			targets = append(targets, targetOf(bind))
		}
	}
	for _, m := range host.children("Mounts") {
		w.mount(m)
		targets = append(targets, path.Clean(m.text("Target")))
	}
	for target := range host.child("Tmpfs") {
		targets = append(targets, path.Clean(target))
	}
	added := w.volumesFrom(host, "VolumesFrom")
	for _, name := range []string{"PidMode", "IpcMode", "NetworkMode", "UTSMode", "UsernsMode", "Cgroup"} {
		mode, other, _ := strings.Cut(host.text(name), ":")
		w.namespace(name == "PidMode", mode, other)
	}
	if host.text("IpcMode") == "host" {
		host.set("IpcMode", "shareable")
		added = append(added, w.sharedMemory()...)
	}
	for _, m := range uncovered(added, targets) {
		host.set("Binds", append(host.list("Binds"), m.Source+":"+m.Destination+":"+m.mode()))
	}
	if w.daemon.isPodman() { // which writes and deletes these itself
		w.pathAt(host, "ContainerIDFile")
		w.pathAt(host.child("LogConfig").child("Config"), "path")
	}
}

// bind rewrites SOURCE:TARGET[:OPTIONS]. A target alone is an anonymous volume.
func (w *rewrite) bind(bind, driver string) string {
	parts := strings.SplitN(bind, ":", 3)
	if len(parts) == 1 || len(parts) == 2 && !path.IsAbs(parts[1]) {
		return bind
	}
	source, target := parts[0], parts[1]
	var options []string
	if len(parts) == 3 {
		options = w.options(strings.Split(parts[2], ","))
	}
	var sealed bool
	if strings.HasPrefix(source, "/") || strings.HasPrefix(source, ".") {
		source = w.path(source)
		sealed = w.sealed(source, isFlat(options))
	} else {
		source, sealed = w.volume(document{"Name": source, "Driver": driver}, slices.Contains(options, "ro"))
	}
	options = restricted(options, sealed)
	if len(options) == 0 {
		return source + ":" + target
	}
	return source + ":" + target + ":" + strings.Join(options, ",")
}

func targetOf(bind string) string {
	parts := strings.Split(bind, ":")
	return path.Clean(parts[min(1, len(parts)-1)])
}

// mount rewrites an item of Mounts.
func (w *rewrite) mount(m document) {
	sealed := false
	switch m.text("Type") {
	case "bind":
		w.pathAt(m, "Source")
		sealed = w.sealed(m.text("Source"), m.child("BindOptions").get("NonRecursive") == true)
	case "glob":
		w.pathAt(m, "Source")
		sealed = w.sealedGlob(m.text("Source"))
	case "volume", "":
		sealed = w.volumeMount(m)
	case "tmpfs", "image", "devpts", "ramfs":
	default:
		w.check(refusal("use a bind mount or a volume", "a job cannot have a mount of type %s", m.text("Type")))
	}
	if sealed {
		m.set("ReadOnly", true)
	}
}

func (w *rewrite) volumeMount(m document) (sealed bool) {
	options := m.child("VolumeOptions")
	driver := options.child("DriverConfig")
	if m.text("Source") == "" {
		given := driver.child("Options")
		w.driverOptions(driver.text("Name"), given)
		return w.sealedVolume(given.text("device"), given.text("o"))
	}
	spec := document{"Name": m.text("Source"), "Driver": driver.text("Name"), "DriverOpts": driver.get("Options"), "Labels": options.get("Labels")}
	name, sealed := w.volume(spec, m.get("ReadOnly") == true)
	m.set("Source", name)
	options.drop("DriverConfig") // the volume is there by now
	options.drop("Labels")
	return sealed
}

// podmanMount rewrites a mount or a volume of Podman's own API.
func (w *rewrite) podmanMount(m document) {
	options := w.options(m.texts("options"))
	sealed := false
	switch name := m.text("Name"); {
	case name != "":
		name, sealed = w.volume(document{"Name": name}, slices.Contains(options, "ro"))
		m.set("Name", name)
	case path.IsAbs(m.text("source")) || m.text("type") == "bind" || m.text("type") == "":
		w.pathAt(m, "source")
		sealed = w.sealed(m.text("source"), isFlat(options))
	}
	m.set("options", restricted(options, sealed))
}

// podmanSpec rewrites a request of Podman's own API.
func (w *rewrite) podmanSpec(spec document) {
	var targets []string
	for _, m := range slices.Concat(spec.children("mounts"), spec.children("volumes")) {
		w.podmanMount(m)
		targets = append(targets, path.Clean(m.text("destination")+m.text("Dest")))
	}
	for _, m := range spec.children("overlay_volumes") { // which write nothing to their sources
		m.set("options", w.options(m.texts("options")))
		w.pathAt(m, "source")
		targets = append(targets, path.Clean(m.text("destination")))
	}
	for _, name := range []string{"rootfs", "init_path", "conmon_pid_file", "infra_conmon_pid_file", "pid_file"} {
		w.pathAt(spec, name)
	}
	if path.IsAbs(spec.text("seccomp_profile_path")) {
		w.pathAt(spec, "seccomp_profile_path")
	}
	w.pathAt(spec.child("log_configuration"), "path")
	w.pathAt(spec.child("annotations"), "io.podman.annotations.cid-file") // it is deleted with the container
	added := w.volumesFrom(spec, "volumes_from")
	for _, name := range []string{"pidns", "ipcns", "netns", "utsns", "userns", "cgroupns"} {
		w.namespace(name == "pidns", spec.child(name).text("nsmode"), spec.child(name).text("value"))
	}
	// Podman would not let the owner remove a container or a pod that the task's depends on.
	for _, other := range spec.texts("dependencyContainers") {
		w.join("container", other)
	}
	if pod := spec.text("pod"); pod != "" {
		w.join("pod", pod)
	}
	if spec.child("ipcns").text("nsmode") == "host" {
		spec.child("ipcns").set("nsmode", "shareable")
		added = append(added, w.sharedMemory()...)
	}
	for _, m := range uncovered(added, targets) {
		if path.IsAbs(m.Source) {
			spec.set("mounts", append(spec.list("mounts"), document{"type": "bind", "source": m.Source, "destination": m.Destination, "options": []string{"rbind", m.mode()}}))
		} else {
			spec.set("volumes", append(spec.list("volumes"), document{"Name": m.Source, "Dest": m.Destination, "Options": []string{m.mode()}}))
		}
	}
}

func (w *rewrite) namespace(ofProcesses bool, mode, other string) {
	switch {
	case mode == "container":
		w.join("container", other)
	case mode == "host" && ofProcesses:
		w.check(refusal("leave it out, or use --pid=container:NAME", "--pid=host would show the machine's processes and files, not this job's"))
	}
}

func (w *rewrite) join(sort, name string) {
	_, err := w.permitted(sort, name, toUse)
	w.check(err)
}

// sharedMemory is what stands in for --ipc=host, which would leave things in the machine's memory.
func (w *rewrite) sharedMemory() []mount {
	if !w.hasSharedMemory() {
		return nil
	}
	source := w.path(sharedMemory)
	return []mount{{Source: source, Destination: sharedMemory, RW: !w.sealed(source, false)}}
}

// volumesFrom takes others' containers off the list, and returns their mounts as the task is to have them.
func (w *rewrite) volumesFrom(d document, member string) (mounts []mount) {
	var own []string
	for _, from := range d.texts(member) {
		name, mode, _ := strings.Cut(from, ":")
		o, err := w.permitted("container", name, toRead)
		w.check(err)
		if o.own {
			own = append(own, from)
			mounts = append(mounts, w.sealedMounts(o)...)
			continue
		}
		for _, m := range o.Mounts {
			m.RW = m.RW && !slices.Contains(strings.Split(mode, ","), "ro")
			var sealed bool
			switch m.Type {
			case "bind":
				m.Source = w.path(m.Source)
				sealed = w.sealed(m.Source, false)
			case "volume":
				m.Source, sealed = w.volume(document{"Name": m.Name}, !m.RW)
			default:
				continue
			}
			m.RW = m.RW && !sealed
			mounts = append(mounts, m)
		}
	}
	if len(own) != len(d.texts(member)) {
		d.set(member, own)
	}
	return mounts
}

// sealedMounts returns those of a container of the task's that another must have read-only too.
// Podman would give them whatever mode the request names.
func (w *rewrite) sealedMounts(o object) (mounts []mount) {
	for _, m := range o.Mounts {
		source, flat, err := w.boundBy(m)
		w.check(err)
		if w.sealed(source, flat) {
			mounts = append(mounts, mount{Source: cmp.Or(m.Name, m.Source), Destination: m.Destination})
		}
	}
	return mounts
}

// uncovered returns the last mount for each target that the request does not have already.
func uncovered(mounts []mount, targets []string) (left []mount) {
	for _, m := range slices.Backward(mounts) {
		if !slices.Contains(targets, m.Destination) {
			left, targets = append(left, m), append(targets, m.Destination)
		}
	}
	return left
}
