package dockerproxy

import (
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A twin stands in for a volume that is not the task's. It is a volume of the task's that binds
// the other's folder as the view shows it, so the task reads the content and its writes stay
// in the view. Unlike a bind mount, it takes every option that a volume does.
var twinName = regexp.MustCompile(`^scrub-twin-[0-9a-f]{16}-`)

func (t Task) twinOf(volume string) string { return "scrub-twin-" + digest(t.ID) + "-" + volume }

func (p *proxy) createVolume(c *call) error {
	body, err := c.document()
	if err != nil {
		return err
	}
	err = p.readyVolume(body)
	if err != nil {
		return err
	}
	c.setDocument(body)
	return show(p, c)
}

// readyVolume rewrites a request for a volume. A daemon that has the volume already ignores its labels.
func (p *proxy) readyVolume(spec document) error {
	w := p.newRewrite()
	viewed := false
	for _, name := range []string{"DriverOpts", "Options"} { // Docker's, and Podman's
		viewed = w.driverOptions(spec.text("Driver"), spec.child(name)) || viewed
	}
	if name := spec.text("Name"); viewed && p.keeps("volume", name) {
		_, err := p.inspect(p.life, "volume", name)
		if isMissing(err) {
			err = refusal("make it outside a job", "the policy keeps volume %s, but it would bind a folder that goes with this job", name)
		}
		w.check(err)
	}
	w.label(spec)
	return w.err
}

func isLocal(driver string) bool { return driver == "" || driver == "local" }

// driverOptions rewrites a volume's options, and reports whether they name files of the machine.
func (w *rewrite) driverOptions(driver string, options document) (viewed bool) {
	if !isLocal(driver) || options == nil {
		return false
	}
	before := maps.Clone(options)
	if list := options.text("o"); list != "" {
		options["o"] = w.optionList(list)
	}
	flags := strings.Split(options.text("o"), ",")
	binds := slices.Contains(flags, "bind") || slices.Contains(flags, "rbind")
	if device := options.text("device"); binds || path.IsAbs(device) && !strings.HasPrefix(device, "//") { // which is a server's share
		w.pathAt(options, "device")
	}
	hasOwner := slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "uid=") })
	if binds && !hasOwner && w.sealedVolume(options.text("device"), options.text("o")) && w.daemon.isPodman() {
		options.set("o", options.text("o")+",uid=0") // or it would fail to give the folder to the first container's user
	}
	return before.text("o") != options.text("o") || before.text("device") != options.text("device")
}

// volume returns the volume that a container is to mount for the one that it asks for, and whether
// only to read. One that is missing is made here, since the daemon would make it with no label.
func (w *rewrite) volume(spec document, readOnly bool) (name string, sealed bool) {
	name = spec.text("Name")
	if w.err != nil || name == "" {
		return name, false
	}
	o, err := w.inspect(w.life, "volume", name)
	if isMissing(err) {
		o, err = w.makeVolume(spec)
	}
	if err == nil && !w.allows(o, toRead) {
		err = notOwn("volume", name)
	}
	if err != nil || o.own {
		w.check(err)
		return name, w.sealedVolume(o.Options["device"], o.Options["o"])
	}
	if options, ok := w.twinOptions(o); ok && !w.keeps("volume", name) {
		twin := document{"Name": w.twinOf(name), "Driver": "local", "DriverOpts": options, "Labels": document{ownerLabel: w.ID}}
		w.check(w.daemon.call(w.life, http.MethodPost, "/volumes/create", nil, twin, nil))
		return w.twinOf(name), w.sealedVolume(options.text("device"), options.text("o"))
	}
	if !readOnly && !w.keeps("volume", name) {
		w.check(refusal("mount it read-only, or keep it in the policy", "volume %s is not this job's, and writes to its storage could not be undone", name))
	}
	w.check(w.note(func(n *notes) { n.Borrowed[name] = true }))
	return name, false
}

func (p *proxy) makeVolume(spec document) (object, error) {
	err := p.readyVolume(spec)
	if err != nil {
		return object{}, err
	}
	err = p.daemon.call(p.life, http.MethodPost, "/volumes/create", nil, spec, nil)
	if err != nil {
		return object{}, err
	}
	return p.inspect(p.life, "volume", spec.text("Name")) // someone else may have been first
}

// twinOptions fails for a volume whose storage is not in the view.
func (w *rewrite) twinOptions(o object) (options document, ok bool) {
	if !isLocal(o.Driver) {
		return nil, false
	}
	options = document{}
	for _, name := range []string{"type", "o", "device"} {
		if value := o.Options[name]; value != "" {
			options[name] = value
		}
	}
	if options.text("device") == "" {
		options = document{"type": "none", "o": "bind", "device": o.Mountpoint}
		if w.daemon.isPodman() { // or it would give the folder to the first container's user
			options["o"] = "bind,uid=0"
		}
	}
	return options, w.driverOptions(o.Driver, options) || options.text("type") == "tmpfs"
}
