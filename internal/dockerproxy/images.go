package dockerproxy

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/scrub/scrub/internal/surface/container"
)

// errorInStream finds the failure of a call whose status was sent before it failed.
var errorInStream = regexp.MustCompile(`[{,]"(?:error|errorDetail)":(?:\{|"[^"])`)

// relay sends a making on, and has accounted for it by the time that the reply ends. Edit may change the reply's lines.
func (t *tracker) relay(c *call, edit func(line []byte) []byte) error {
	answered, failed := false, false
	defer func() {
		if answered { // and unless it is settled, cut short
			_ = t.abandon() // else at the close
		}
	}()
	err := t.forward(c, func(reply *http.Response) error {
		answered = true
		editLines(reply, func(line []byte) ([]byte, error) {
			failed = failed || errorInStream.Match(line)
			err := t.see(line)
			if edit != nil {
				line = edit(line)
			}
			return line, err
		}, func() error { return t.settle(failed) })
		return nil
	})
	if !answered && err == nil { // the daemon refused
		_ = t.settle(true) // else at the close
	}
	return err
}

// makeImages serves a call whose request names all the tags that it sets.
func (p *proxy) makeImages(c *call, names ...string) error {
	t, err := p.track(names...)
	if err != nil {
		return err
	}
	return t.relay(c, nil)
}

// joinTag puts together a name that comes as two parameters.
func joinTag(repository, tag string) string {
	if tag == "" || repository == "" {
		return repository
	}
	repository = container.RepositoryOf(repository)
	if strings.Contains(tag, ":") {
		return repository + "@" + tag
	}
	return repository + ":" + tag
}

func (p *proxy) pullOrImport(c *call) error {
	err := c.takeForm()
	if err != nil {
		return err
	}
	pulled := c.param("fromImage")
	name := joinTag(cmp.Or(pulled, c.param("repo"), strings.TrimPrefix(c.param("reference"), "docker://")), c.param("tag"))
	if container.WithTag(name) == name+":latest" && (c.flag("allTags") || pulled != "" && !p.daemon.isPodman()) {
		name += ":"
	}
	if pulled == "" && c.param("reference") == "" || strings.HasSuffix(c.r.URL.Path, "/import") {
		return p.makeImages(c, name)
	}
	t, err := p.track(name)
	if err != nil {
		return err
	}
	err = t.warm(fetchesNamed, name)
	if err != nil {
		return err
	}
	return t.relay(c, nil)
}

func (p *proxy) commit(c *call) error {
	err := c.takeForm()
	if err != nil {
		return err
	}
	o, err := p.permitted("container", c.param("container"), toUse) // it is paused meanwhile
	if err != nil {
		return err
	}
	c.setParam("container", o.ID)
	// An image hands its labels down, which would make others' containers the task's.
	c.setParam("changes", append(c.params("changes"), "LABEL "+ownerLabel+`=""`, "LABEL "+pathsLabel+`=""`)...)
	return p.makeImages(c, joinTag(c.param("repo"), c.param("tag")))
}

func (p *proxy) tagImage(c *call) error {
	err := c.takeForm()
	if err != nil {
		return err
	}
	return p.makeImages(c, joinTag(c.param("repo"), c.param("tag")))
}
