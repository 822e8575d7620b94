package dockerproxy

import (
	"context"
	"crypto/rand"
	"regexp"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/surface/container"
)

// An image cannot be labelled without changing its id, so the notes say which are the task's.

// move is a tag that the task has set or may set.
type move struct {
	Was string `json:"was"` // the image to put it back on, or ""
	Now string `json:"now"` // where the task left it; found elsewhere, it has been set by someone else since
}

// making is a call that may bring in images or set tags. Its result is what has changed since
// it began and is also named by its request or its reply, so others' work meanwhile is not taken for it.
type making struct {
	Names  []string            `json:"names"`  // the tags that it asks for; one that ends in ":" stands for a whole repository
	Seen   []string            `json:"seen"`   // the starts of the ids and digests that it has named
	Before map[string][]string `json:"before"` // each image's tags as it began
	Failed bool                `json:"failed"` // so it may not have set those tags
	Short  bool                `json:"short"`  // the daemon chooses a registry for a name that has none
}

// withTag adds the tag that a name implies.
func withTag(name string) string {
	if repository, sum, ok := strings.Cut(name, "@"); ok { // a tag beside a digest is not set
		colon := strings.LastIndex(repository, ":")
		if colon > strings.LastIndex(repository, "/") {
			repository = repository[:colon]
		}
		return repository + "@" + sum
	}
	if strings.LastIndex(name, ":") > strings.LastIndex(name, "/") {
		return name
	}
	return name + ":latest"
}

// asks reports whether the call may set a tag, as the daemon spells it.
func (k *making) asks(tag string) bool {
	return !isPin(tag) && slices.ContainsFunc(k.Names, func(name string) bool {
		candidate := tag
		if strings.HasSuffix(name, ":") {
			candidate = tag[:strings.LastIndex(tag, ":")+1]
		}
		if k.Short {
			return container.FamiliarTag(candidate) == container.FamiliarTag(name) || strings.HasSuffix(candidate, "/"+name)
		}
		return withoutHub(candidate) == withoutHub(name)
	})
}

func withoutHub(name string) string {
	name = strings.TrimPrefix(strings.TrimPrefix(name, "index.docker.io/"), "docker.io/")
	return strings.TrimPrefix(name, "library/")
}

func (k *making) saw(m image) bool {
	return slices.ContainsFunc(k.Seen, func(start string) bool {
		return strings.HasPrefix(m.ID, "sha256:"+start) || slices.ContainsFunc(m.RepoDigests, func(d string) bool { return strings.Contains(d, "@sha256:"+start) })
	})
}

// tagged returns the image that had a tag as the call began.
func (k *making) tagged(tag string) string {
	for id, tags := range k.Before {
		if slices.Contains(tags, tag) {
			return id
		}
	}
	return ""
}

// account adds the call's result to the notes.
func (k *making) account(n *notes, now store) {
	isNew := func(m image) bool {
		_, old := k.Before[m.ID]
		return !old
	}
	made := map[string]bool{}
	for _, m := range now {
		asked := !k.Failed && slices.ContainsFunc(slices.Concat(m.RepoTags, m.RepoDigests), k.asks)
		if !asked && !k.saw(m) {
			continue
		}
		for _, ancestor := range now.lineage(m) {
			if isNew(ancestor) {
				made[ancestor.ID], n.Images[ancestor.ID] = true, true
			}
		}
	}
	for _, m := range now {
		for _, tag := range m.tags() {
			was := k.tagged(tag)
			// A build pulls its base by a name that is not in the request.
			if was == m.ID || !made[m.ID] && (!k.asks(tag) || k.Failed && !k.saw(m)) {
				continue
			}
			if earlier, ok := n.Tags[tag]; ok && (k.asks(tag) || earlier.Now == was || earlier.Now == m.ID) {
				was = earlier.Was
			}
			n.Tags[tag] = move{Was: was, Now: m.ID}
		}
	}
}

// awaited reports whether a call that is under way may set a tag.
func (n *notes) awaited(tag string) bool {
	for _, k := range n.Makings {
		if k.asks(tag) {
			return true
		}
	}
	return false
}

// tracker follows one making.
type tracker struct {
	*proxy
	key  string
	seen map[string]bool
}

// track notes a making, before the daemon hears of it.
func (p *proxy) track(names ...string) (*tracker, error) {
	t := &tracker{proxy: p, key: rand.Text(), seen: map[string]bool{}}
	return t, t.ask(names...)
}

// ask adds tags to the making, and pins the images that have them.
func (t *tracker) ask(names ...string) error {
	return t.withNotes(func(n *notes, save func() error) error {
		all, err := t.readStore(t.life)
		if err != nil {
			return err
		}
		k := &making{Before: map[string][]string{}, Short: t.daemon.isPodman()}
		for _, name := range names {
			if name != "" {
				k.Names = append(k.Names, withTag(name))
			}
		}
		for _, m := range all {
			k.Before[m.ID] = m.RepoTags
		}
		pins := t.claim(n, k, all)
		if begun := n.Makings[t.key]; begun != nil {
			begun.Names = append(begun.Names, k.Names...)
		} else {
			n.Makings[t.key] = k
		}
		err = save()
		for tag, id := range pins {
			if err == nil {
				err = t.tag(t.life, id, t.pinOf(tag))
			}
		}
		return err
	})
}

// claim notes where each tag that a making asks for is to be put back, and returns the images to pin, by tag.
func (t Task) claim(n *notes, k *making, all store) (pins map[string]string) {
	pins = map[string]string{}
	for tag := range n.Tags {
		if k.asks(tag) && all.byTag(tag).ID == "" && n.Tags[tag].Now != "" && !n.awaited(tag) { // someone else has removed it
			n.Tags[tag] = move{}
		}
	}
	for _, m := range all {
		for _, tag := range m.tags() {
			earlier, claimed := n.Tags[tag]
			if !k.asks(tag) || claimed && earlier.Now == m.ID || n.awaited(tag) {
				continue
			}
			// While another task has the tag, its pin knows the image from before both.
			original := all.find(func(other image) bool {
				return slices.ContainsFunc(other.RepoTags, func(pin string) bool { return strings.HasPrefix(pin, pinsOf(tag)) && pin != t.pinOf(tag) })
			})
			if original.ID == "" {
				original = m
			}
			n.Tags[tag], pins[tag] = move{Was: original.ID, Now: m.ID}, original.ID
		}
	}
	return pins
}

// imageInText finds where a reply names an image: a step of a build, a digest, or an id alone.
var imageInText = regexp.MustCompile(`(?:-(?:>|\\u003e) (?:Using cache )?|sha256:|")([0-9a-f]{11,64})\b`)

// see notes the images that a text names.
func (t *tracker) see(text []byte) error {
	var fresh []string
	for _, found := range imageInText.FindAllSubmatch(text, -1) {
		if start := string(found[1]); !t.seen[start] {
			t.seen[start], fresh = true, append(fresh, start)
		}
	}
	if fresh == nil {
		return nil
	}
	return t.note(func(n *notes) {
		if k := n.Makings[t.key]; k != nil {
			k.Seen = append(k.Seen, fresh...)
		}
	})
}

// settle accounts for a making that has ended. One that is never settled is accounted for at the close.
func (t *tracker) settle(failed bool) error {
	return t.withNotes(func(n *notes, save func() error) error {
		k := n.Makings[t.key]
		if k == nil {
			return nil
		}
		all, err := t.readStore(t.life)
		if err != nil {
			return err
		}
		k.Failed = failed
		k.account(n, all)
		delete(n.Makings, t.key)
		err = save()
		if err != nil {
			return err
		}
		return t.releaseUnmoved(t.life, n, all)
	})
}

// releaseUnmoved drops the claims on tags that are where they were, as after the pull of an image that is up to date.
func (p *proxy) releaseUnmoved(ctx context.Context, n *notes, all store) error {
	for tag, moved := range n.Tags {
		if moved.Was != moved.Now || n.awaited(tag) {
			continue
		}
		err := p.unpin(ctx, all, tag)
		if err != nil {
			return err
		}
		delete(n.Tags, tag)
	}
	return nil
}
