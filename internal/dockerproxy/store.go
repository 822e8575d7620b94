package dockerproxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/surface/container"
)

// image is one in the daemon's store.
type image struct {
	ID, ParentID          string
	RepoTags, RepoDigests []string
	Labels                map[string]string
	Created, Size         int64

	byDigest []string // the digests by which it was pulled, in the containerd store
}

// store is all of a daemon's images.
type store []image

func (p *proxy) readStore(ctx context.Context) (all store, err error) {
	err = p.daemon.get(ctx, "/images/json", url.Values{"all": {"true"}}, &all)
	if err != nil {
		return nil, fmt.Errorf("list each image: %w", err)
	}
	for i := range all {
		all[i].tidy()
	}
	return all, nil
}

// tidy leaves only real tags in RepoTags. The containerd store lists digests there too, and to
// remove one of those would take all of its repository's tags off the image.
func (m *image) tidy() {
	m.ID, m.ParentID = container.ImageID(m.ID), container.ImageID(m.ParentID)
	names := m.RepoTags
	m.RepoTags = nil
	for _, name := range names {
		switch {
		case strings.Contains(name, "@"):
			m.byDigest, m.RepoDigests = append(m.byDigest, name), append(m.RepoDigests, name)
		case name != "<none>:<none>":
			m.RepoTags = append(m.RepoTags, name)
		}
	}
}

// byID returns the zero image if there is none.
func (s store) byID(id string) image {
	return s.find(func(m image) bool { return m.ID == id })
}

func (s store) byTag(tag string) image {
	return s.find(func(m image) bool { return slices.Contains(m.RepoTags, tag) })
}

func (s store) find(wanted func(image) bool) image {
	if i := slices.IndexFunc(s, wanted); i >= 0 {
		return s[i]
	}
	return image{}
}

// lineage returns an image and its ancestors.
func (s store) lineage(m image) (line []image) {
	for ; m.ID != "" && len(line) <= len(s); m = s.byID(m.ParentID) {
		line = append(line, m)
	}
	return line
}

// childrenFirst returns the images in an order in which they can be deleted.
func (s store) childrenFirst() store {
	depth := map[string]int{}
	for _, m := range s {
		depth[m.ID] = len(s.lineage(m))
	}
	return slices.SortedStableFunc(slices.Values(s), func(a, b image) int { return depth[b.ID] - depth[a.ID] })
}

// tags leaves out the pins.
func (m image) tags() []string { return slices.DeleteFunc(slices.Clone(m.RepoTags), isPin) }

// A pin is a second tag, for an image whose own the task may move. The containerd store drops
// an image that a build leaves with none, and any prune would take it.
const pinPrefix = "localhost/scrub-pinned/"

func isPin(tag string) bool { return strings.HasPrefix(tag, pinPrefix) }

// pinsOf is the start of each task's pin for a tag.
func pinsOf(tag string) string { return pinPrefix + digest(tag) + ":" }

func (t Task) pinOf(tag string) string { return pinsOf(tag) + digest(t.ID) }

func (p *proxy) tag(ctx context.Context, id, tag string) error {
	return p.daemon.call(ctx, http.MethodPost, "/images/"+id+"/tag", splitTag(tag), nil, nil)
}

func splitTag(tag string) url.Values {
	colon := strings.LastIndex(tag, ":")
	return url.Values{"repo": {tag[:max(colon, 0)]}, "tag": {tag[colon+1:]}}
}

// removal is what a daemon reports of the removal of images.
type removal struct{ Untagged, Deleted []string }

func (r removal) forDocker() []any {
	items := []any{}
	for _, tag := range r.Untagged {
		items = append(items, document{"Untagged": tag})
	}
	for _, id := range r.Deleted {
		items = append(items, document{"Deleted": id})
	}
	return items
}

// remove removes a tag or an image. A daemon deletes an image with its last tag. Parents are
// left, since they may be others'.
func (p *proxy) remove(ctx context.Context, name string, force bool) (gone removal, err error) {
	query := url.Values{"noprune": {"true"}, "force": {fmt.Sprint(force)}}
	if p.daemon.isPodman() { // its Docker API prunes the parents regardless
		var reply struct {
			removal
			Errors []string
		}
		query.Set("images", name)
		err = p.daemon.call(ctx, http.MethodDelete, p.daemon.native("/images/remove"), query, nil, &reply)
		if len(reply.Errors) > 0 {
			err = failure(http.StatusConflict, "%s", strings.Join(reply.Errors, "; "))
		}
		return reply.removal, err
	}
	var reply []struct{ Untagged, Deleted string }
	err = p.daemon.call(ctx, http.MethodDelete, "/images/"+name, query, nil, &reply)
	for _, item := range reply {
		gone.Untagged = append(gone.Untagged, strings.Fields(item.Untagged)...)
		gone.Deleted = append(gone.Deleted, strings.Fields(item.Deleted)...)
	}
	return gone, err
}

// untag removes a tag, and never its image.
func (p *proxy) untag(ctx context.Context, tag string) error {
	all, err := p.readStore(ctx)
	m := all.byTag(tag)
	if m.ID == "" {
		return err
	}
	if p.daemon.isPodman() {
		return p.daemon.call(ctx, http.MethodPost, p.daemon.native("/images/"+m.ID+"/untag"), splitTag(tag), nil, nil)
	}
	if spare := all.spareTag(m, tag); spare != "" {
		err = p.tag(ctx, m.ID, spare)
		if err != nil {
			return err
		}
	}
	_, err = p.remove(ctx, tag, false)
	return err
}

// spareTag returns the tag that an image needs before it loses another, or "". Docker deletes
// an image with its last tag, and drops a digest with the last tag of its repository.
func (s store) spareTag(m image, losing string) string {
	repository, suffix := container.RepositoryOf(losing), ":scrub-untagged-"+container.ShortID(m.ID)
	sameRepository := func(name string) bool { return name != losing && container.RepositoryOf(name) == repository }
	isLast := len(m.RepoTags) == 1
	switch {
	case slices.ContainsFunc(m.RepoTags, sameRepository):
	case slices.ContainsFunc(m.byDigest, sameRepository), isLast && !isPin(losing) && slices.ContainsFunc(m.RepoDigests, sameRepository):
		return repository + suffix
	case isLast && len(m.byDigest) == 0 && !slices.ContainsFunc(s, func(child image) bool { return child.ParentID == m.ID }):
		return "localhost/scrub" + suffix
	}
	return ""
}

// unpin lets an image fare as it would have: Docker deletes one that has lost its own tag for good,
// unless a container uses it.
func (p *proxy) unpin(ctx context.Context, all store, tag string) error {
	m := all.byTag(p.pinOf(tag))
	if m.ID == "" {
		return nil
	}
	_, err := p.remove(ctx, p.pinOf(tag), false)
	if statusOf(err) == http.StatusConflict {
		return p.untag(ctx, p.pinOf(tag))
	}
	return unlessMissing(err)
}

// usersOfImage returns the containers that were made from an image.
func usersOfImage(containers []object, id string) []object {
	return slices.DeleteFunc(slices.Clone(containers), func(c object) bool { return container.ImageID(c.ImageID) != id })
}

var errRemains = errors.New("the daemon still has it")
