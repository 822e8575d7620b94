package dockerproxy

import (
	"strings"

	"github.com/scrub/scrub/internal/pattern"
)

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

// attach is such a call under Podman, for a container that does not run yet.
func (p *proxy) attach(c *call) error {
	if p.daemon.isPodman() && asDocument(c.object.State).get("Running") != true {
		err := p.checkBinds(c.object)
		if err != nil {
			return err
		}
	}
	return p.splice(c)
}

func (p *proxy) startPod(c *call) error {
	for _, id := range c.object.members() {
		member, err := p.inspect(p.life, "container", id)
		if err != nil {
			return err
		}
		err = p.checkBinds(member)
		if err != nil {
			return err
		}
	}
	return pass(p, c)
}

// checkBinds refuses a container whose bind source has since become a link. The daemon
// follows links anew at each start, and from the machine's root.
func (p *proxy) checkBinds(o object) error {
	for _, m := range o.Mounts {
		source, flat, err := p.boundBy(m)
		if err != nil {
			return err
		}
		if !pattern.Within(p.root(), source) {
			continue
		}
		path := p.unviewed(source)
		resolved, err := p.resolve(path)
		if err != nil {
			return err
		}
		if onMachine(source) != onMachine(resolved) {
			return refusal("create the container again", "%s has become a link that leads out of this job's view", path)
		}
		if m.RW && p.sealed(source, flat) {
			return refusal("create the container again", "%s has come to lead where this job can only read", path)
		}
	}
	return nil
}

// boundBy returns the daemon's path that a container's mount binds, by itself or by a volume's options, or "".
func (p *proxy) boundBy(m mount) (source string, flat bool, err error) {
	switch m.Type {
	case "bind":
		return m.Source, false, nil
	case "volume":
		volume, err := p.inspect(p.life, "volume", m.Name)
		return volume.Options["device"], isFlat(strings.Split(volume.Options["o"], ",")), err
	}
	return "", false, nil
}
