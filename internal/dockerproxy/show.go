package dockerproxy

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// unviewed turns the daemon's paths and volumes in a text back into the task's.
func (t Task) unviewed(text string) string {
	text = strings.ReplaceAll(text, t.twinOf(""), "")
	if !filepath.IsAbs(t.Root) || t.root() == "/" {
		return text
	}
	var shown strings.Builder
	for {
		before, after, found := strings.Cut(text, t.root())
		shown.WriteString(before)
		text = after
		switch {
		case !found:
			return shown.String()
		case isOfName(before[max(0, len(before)-1):]) || isOfName(after[:min(1, len(after))]): // it is part of another path
			shown.WriteString(t.root())
		case !strings.HasPrefix(after, "/"):
			shown.WriteString("/")
		}
	}
}

var isOfName = regexp.MustCompile(`[\w.-]`).MatchString

// showReply makes a reply read as if the task had the daemon's machine to itself.
func (p *proxy) showReply(reply *http.Response) error {
	return editBody(reply, func(body []byte) ([]byte, error) {
		var value any
		err := decode(body, &value)
		if err != nil {
			return body, nil //nolint:nilerr // what is not JSON has nothing to be changed
		}
		body, err = json.Marshal(p.shown(value, nil))
		return append(body, '\n'), err
	})
}

// pathsInText finds the paths in such as "/a:/b:ro" and "lowerdir=/a,upperdir=/b".
var pathsInText = regexp.MustCompile(`/[^:,]*`)

// shown edits a decoded reply. Asked is the pathsLabel of the object that the value is part of.
func (t Task) shown(value any, asked map[string]string) any {
	switch value := value.(type) {
	case string:
		if len(asked) > 0 {
			value = pathsInText.ReplaceAllStringFunc(value, func(path string) string {
				if given, ok := asked[path]; ok {
					return given
				}
				return path
			})
		}
		return t.unviewed(value)
	case []any:
		list := slices.DeleteFunc(value, t.isHidden)
		for i, item := range list {
			list[i] = t.shown(item, asked)
		}
		return list
	case map[string]any:
		if paths := labelsOf(value).text(pathsLabel); paths != "" {
			asked = nil
			_ = json.Unmarshal([]byte(paths), &asked) // without it, paths are shown as they resolve
		}
		delete(value, ownerLabel)
		delete(value, pathsLabel)
		for name, member := range value {
			value[name] = t.shown(member, asked)
		}
	}
	return value
}

func labelsOf(object document) document {
	if labels := object.child("Labels"); labels != nil {
		return labels
	}
	return object.child("Config").child("Labels")
}

// isHidden reports whether an item of a list is scrub's own means: a twin, a pin, or an
// image that only a pin holds.
func (t Task) isHidden(item any) bool {
	if name, ok := item.(string); ok {
		return isPin(name)
	}
	object := asDocument(item)
	if tags := object.texts("RepoTags"); len(tags) > 0 {
		return !slices.ContainsFunc(tags, func(tag string) bool { return !isPin(tag) })
	}
	return object.text("Mountpoint") != "" && twinName.MatchString(object.text("Name"))
}

// listOwn lists only the task's containers or pods, so that `docker rm -f $(docker ps -aq)` works.
func (p *proxy) listOwn(c *call) error {
	wanted, err := c.filters()
	if err != nil {
		return err
	}
	wanted["label"] = append(wanted["label"], ownerLabel+"="+p.ID)
	c.setParam("filters", wanted.String())
	c.setParam("external") // Podman does not filter these
	return show(p, c)
}

// events leaves out what was before the task, and what is of others' containers.
func (p *proxy) events(c *call) error {
	return p.forward(c, func(reply *http.Response) error {
		editLines(reply, p.showEvent, nil)
		return nil
	})
}

func (p *proxy) showEvent(line []byte) ([]byte, error) {
	var event map[string]any
	err := decode(line, &event)
	if err != nil {
		return line, nil //nolint:nilerr // the client is to judge it
	}
	visible, err := p.maySee(event)
	if !visible {
		return nil, err
	}
	line, err = json.Marshal(p.shown(event, nil))
	return append(line, '\n'), err
}

func (p *proxy) maySee(event document) (bool, error) {
	actor := event.child("Actor")
	if actor.child("Attributes").text(ownerLabel) == p.ID {
		return true, nil
	}
	if sort := event.text("Type"); sort == "container" || sort == "pod" { // not all of Podman's have labels
		n, err := p.readNotes()
		return n.Containers[actor.text("ID")], err
	}
	stamp, _ := event.get("timeNano").(json.Number)
	at, _ := stamp.Int64()
	return at >= p.began.UnixNano() && !isPin(actor.child("Attributes").text("name")) && !twinName.MatchString(actor.text("ID")), nil
}
