package dockerproxy

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/surface/container"
)

// lookUp returns the image that a name means to the daemon, and the tag that the name is, if any.
func (p *proxy) lookUp(all store, name string) (m image, tag string, err error) {
	var found struct{ ID string }
	err = p.daemon.get(p.life, "/images/"+name+"/json", nil, &found)
	m = all.byID(container.ImageID(found.ID))
	if err == nil && m.ID == "" {
		err = failure(http.StatusNotFound, "No such image: %s", name)
	}
	for _, short := range []bool{true, false} { // the closer match comes last
		k := making{Names: []string{container.WithTag(name)}, Short: short}
		if i := slices.IndexFunc(m.RepoTags, k.asks); i >= 0 {
			tag = m.RepoTags[i]
		}
	}
	return m, tag, err
}

// ownsTag reports whether the task put a tag on an image.
func (n *notes) ownsTag(m image, tag string) bool {
	moved := n.Tags[tag]
	return moved.Now == m.ID && moved.Was != m.ID
}

func (n *notes) ownsImage(m image) bool {
	return n.Images[m.ID] && !slices.ContainsFunc(m.tags(), func(tag string) bool { return !n.ownsTag(m, tag) })
}

// removed notes that the task itself has removed some of its tags and images.
func (n *notes) removed(tags []string, deleted []string) {
	for _, tag := range tags {
		if moved, ok := n.Tags[tag]; ok {
			n.Tags[tag] = move{Was: moved.Was}
		}
	}
	for _, id := range deleted {
		delete(n.Images, container.ImageID(id))
	}
}

// removeImages serves Docker's removal of one, and Podman's of many.
func (p *proxy) removeImages(c *call) error {
	names, many := []string{c.name}, c.libpod && c.name == "remove"
	if many {
		names = c.params("images")
	}
	var gone removal
	var failures []string
	exitCode := 0 // of `podman rmi`
	if many && len(names) == 0 && c.flag("all") {
		all, err := p.pruneImages(sieve{all: true})
		if err != nil {
			return err
		}
		for _, m := range all {
			gone.Untagged, gone.Deleted = append(gone.Untagged, m.untagged...), append(gone.Deleted, m.ID)
		}
	}
	for _, name := range names {
		one, err := p.removeImage(name, c.flag("force"))
		gone.Untagged, gone.Deleted = append(gone.Untagged, one.Untagged...), append(gone.Deleted, one.Deleted...)
		switch {
		case err == nil || isMissing(err) && c.libpod && (c.flag("ignore") || c.flag("force")):
		case !many:
			return err
		case isMissing(err):
			failures, exitCode = append(failures, err.Error()), max(exitCode, 1)
		default:
			failures, exitCode = append(failures, err.Error()), 2
		}
	}
	if c.libpod {
		answer(c.w, http.StatusOK, document{"Untagged": gone.Untagged, "Deleted": gone.Deleted, "Errors": failures, "ExitCode": exitCode})
	} else {
		answer(c.w, http.StatusOK, gone.forDocker())
	}
	return nil
}

func (p *proxy) removeImage(name string, force bool) (gone removal, err error) {
	err = p.withNotes(func(n *notes, _ func() error) error {
		all, err := p.readStore(p.life)
		if err != nil {
			return err
		}
		m, tag, err := p.lookUp(all, name)
		if err != nil {
			return err
		}
		containers, err := p.list(p.life, "container", filters{})
		if err != nil {
			return err
		}
		inUse := usedByOthers(usersOfImage(containers, m.ID))
		switch {
		case tag != "" && !n.ownsTag(m, tag), tag == "" && !n.ownsImage(m):
			return notOwn("image", name)
		case tag != "" && (!n.Images[m.ID] || len(m.RepoTags) > 1):
			gone, err = removal{Untagged: []string{tag}}, p.untag(p.life, tag)
		case inUse != nil:
			return failure(http.StatusConflict, "scrub: image %s cannot be removed, since %v", name, inUse)
		default:
			gone, err = p.remove(p.life, cmp.Or(tag, m.ID), force)
		}
		if err == nil {
			n.removed(gone.Untagged, gone.Deleted)
		}
		return err
	})
	return gone, err
}

// untagImage is Podman's. With no tag, it takes them all.
func (p *proxy) untagImage(c *call) error {
	err := p.withNotes(func(n *notes, _ func() error) error {
		all, err := p.readStore(p.life)
		if err != nil {
			return err
		}
		m, _, err := p.lookUp(all, c.name)
		if err != nil {
			return err
		}
		tags := m.tags()
		if name := joinTag(c.param("repo"), c.param("tag")); name != "" {
			k := making{Names: []string{container.WithTag(name)}, Short: true}
			tags = slices.DeleteFunc(tags, func(tag string) bool { return !k.asks(tag) })
			if len(tags) == 0 {
				return failure(http.StatusNotFound, "%s: tag not known", name)
			}
		}
		if i := slices.IndexFunc(tags, func(tag string) bool { return !n.ownsTag(m, tag) }); i >= 0 {
			return notOwn("image", tags[i])
		}
		for _, tag := range tags {
			err = p.untag(p.life, tag)
			if err != nil {
				return err
			}
		}
		n.removed(tags, nil)
		return nil
	})
	if err == nil {
		c.w.WriteHeader(http.StatusCreated)
	}
	return err
}

func (t Task) keepsTag(tag string) bool {
	return t.keeps("image", tag) || t.keeps("image", container.FamiliarTag(tag)) || t.keeps("tag", container.FamiliarTag(tag))
}

func (t Task) keepsImage(m image) bool {
	return t.keeps("image", container.ShortID(m.ID)) || slices.ContainsFunc(m.tags(), t.keepsTag)
}

func (p *proxy) pruneImages(s sieve) ([]pruned, error) {
	gone := []pruned{}
	err := p.withNotes(func(n *notes, _ func() error) error {
		all, err := p.readStore(p.life)
		if err != nil {
			return err
		}
		containers, err := p.list(p.life, "container", filters{})
		if err != nil {
			return err
		}
		needed := map[string]bool{}
		for _, m := range all.childrenFirst() {
			unwanted := n.ownsImage(m) && !p.keepsImage(m) && (s.all || len(m.RepoTags) == 0) && s.takes(m.Labels, time.Unix(m.Created, 0))
			// A build that is under way has steps that nothing names yet.
			building := len(m.RepoTags) == 0 && n.anyMaking(func(k *making) bool { return k.saw(m) && !k.Failed })
			if !unwanted || building || needed[m.ID] || len(usersOfImage(containers, m.ID)) > 0 {
				needed[m.ParentID] = true
				continue
			}
			one, err := p.remove(p.life, m.ID, len(m.RepoTags)+len(m.byDigest) > 1)
			if err != nil {
				needed[m.ParentID] = true
				continue
			}
			n.removed(m.RepoTags, []string{m.ID})
			gone = append(gone, pruned{ID: m.ID, Size: max(0, m.Size-all.byID(m.ParentID).Size), untagged: one.Untagged})
		}
		return nil
	})
	return gone, err
}
