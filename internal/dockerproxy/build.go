package dockerproxy

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"
)

// build serves the classic builder, Podman's, and BuildKit as older clients call it.
func (p *proxy) build(c *call) error {
	if strings.HasPrefix(c.param("buildid"), "upload-request:") { // only the context of another call
		return pass(p, c)
	}
	err := c.takeForm()
	if err != nil {
		return err
	}
	if c.param("manifest") != "" {
		return refusal("build each platform under a tag of its own", "a change to a manifest list could not be undone")
	}
	err = p.viewBuildMounts(c)
	if err != nil {
		return err
	}
	var outputs []struct{ Attrs struct{ Name string } }
	_ = json.Unmarshal([]byte(c.param("outputs")), &outputs) // the daemon is to judge it
	names := c.params("t")
	for _, output := range outputs {
		names = append(names, strings.Split(output.Attrs.Name, ",")...)
	}
	t, err := p.track(names...)
	if err != nil {
		return err
	}
	if c.param("version") == "2" && !p.daemon.isPodman() {
		return p.duringBuild(unnamedBuild+t.key, func() error { return t.relay(c, nil) })
	}
	err = t.warm(fetchesBases, "")
	if err != nil {
		return err
	}
	// The containers of its steps have no label, so none may stay.
	c.setParam("rm", "1")
	c.setParam("forcerm", "1")
	if !c.flag("q") {
		return t.relay(c, nil)
	}
	c.setParam("q") // only the steps' lines name the images of earlier stages
	return t.relay(c, quieten(c.libpod))
}

// viewBuildMounts rewrites the paths that newer Podmans take for a build.
func (p *proxy) viewBuildMounts(c *call) error {
	w := p.newRewrite()
	volumes := c.params("volume")
	for i, volume := range volumes {
		volumes[i] = w.bind(volume, "")
	}
	c.setParam("volume", volumes...)
	if file := c.param("rusagelogfile"); file != "" {
		c.setParam("rusagelogfile", w.path(file))
	}
	return w.err
}

var idAlone = regexp.MustCompile(`^[0-9a-f]{64}\n$`)

// quieten returns an edit that leaves of a build's reply what a quiet one has: the image's id, or all if it fails.
func quieten(libpod bool) func(line []byte) []byte {
	var log []byte
	var id string
	return func(line []byte) []byte {
		var message struct {
			Stream string
			Aux    struct{ ID string }
		}
		_ = json.Unmarshal(line, &message) // other lines are only logged
		log = append(log[max(0, len(log)-mostRequest):], line...)
		id = cmp.Or(message.Aux.ID, id)
		switch {
		case errorInStream.Match(line):
			failure := log
			log, id = nil, ""
			return failure
		case libpod && idAlone.MatchString(message.Stream), message.Aux.ID != "":
			return line
		case len(line) == 0 && id != "": // the end
			return []byte(`{"stream":"` + id + `\n"}` + "\r\n")
		}
		return nil
	}
}
