package dockerproxy

import (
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
	readOnly := false
	if len(parts) == 3 {
		parts[2] = w.optionList(parts[2])
		readOnly = slices.Contains(strings.Split(parts[2], ","), "ro")
	}
	if strings.HasPrefix(parts[0], "/") || strings.HasPrefix(parts[0], ".") {
		parts[0] = w.path(parts[0])
	} else {
		parts[0] = w.volume(document{"Name": parts[0], "Driver": driver}, readOnly)
	}
	return strings.Join(parts, ":")
}

func targetOf(bind string) string {
	parts := strings.Split(bind, ":")
	return path.Clean(parts[min(1, len(parts)-1)])
}

// mount rewrites an item of Mounts.
func (w *rewrite) mount(m document) {
	switch m.text("Type") {
	case "bind", "glob":
		w.pathAt(m, "Source")
	case "volume", "":
		options := m.child("VolumeOptions")
		driver := options.child("DriverConfig")
		if m.text("Source") == "" {
			w.driverOptions(driver.text("Name"), driver.child("Options"))
			return
		}
		spec := document{"Name": m.text("Source"), "Driver": driver.text("Name"), "DriverOpts": driver.get("Options"), "Labels": options.get("Labels")}
		m.set("Source", w.volume(spec, m.get("ReadOnly") == true))
		options.drop("DriverConfig") // the volume is there by now
		options.drop("Labels")
	case "tmpfs", "image", "devpts", "ramfs":
	default:
		w.check(refusal("use a bind mount or a volume", "a job cannot have a mount of type %s", m.text("Type")))
	}
}

// podmanSpec rewrites a request of Podman's own API.
func (w *rewrite) podmanSpec(spec document) {
	var targets []string
	for _, m := range slices.Concat(spec.children("mounts"), spec.children("overlay_volumes"), spec.children("volumes")) {
		options := w.options(m.texts("options"))
		m.set("options", options)
		targets = append(targets, path.Clean(m.text("destination")+m.text("Dest")))
		switch name := m.text("Name"); {
		case name != "":
			m.set("Name", w.volume(document{"Name": name}, slices.Contains(options, "ro")))
		case path.IsAbs(m.text("source")) || m.text("type") == "bind" || m.text("type") == "":
			w.pathAt(m, "source")
		}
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
	return []mount{{Source: w.path(sharedMemory), Destination: sharedMemory, RW: true}}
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
			continue
		}
		for _, m := range o.Mounts {
			m.RW = m.RW && !slices.Contains(strings.Split(mode, ","), "ro")
			switch m.Type {
			case "bind":
				m.Source = w.path(m.Source)
			case "volume":
				m.Source = w.volume(document{"Name": m.Name}, !m.RW)
			default:
				continue
			}
			mounts = append(mounts, m)
		}
	}
	if len(own) != len(d.texts(member)) {
		d.set(member, own)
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

func (p *proxy) startContainer(c *call) error {
	c.setBody(nil) // old APIs take a HostConfig here
	return p.passWithBinds(c)
}

// passWithBinds passes a call for which the daemon mounts the container's binds.
func (p *proxy) passWithBinds(c *call) error {
	err := p.checkBinds(c.object)
	if err != nil {
		return err
	}
	return pass(p, c)
}
