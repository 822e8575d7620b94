package dockerproxy

import (
	"context"
	"crypto/rand"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/surface/container"
)

// tracker follows one making.
type tracker struct {
	*proxy
	key  string
	seen map[string]bool

	fetches fetch
	saved   []container.Pulled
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
				k.Names = append(k.Names, container.WithTag(name))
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
var imageInText = regexp.MustCompile(`sha256:([0-9a-f]{64})|(?:-(?:>|\\u003e) (?:Using cache )?|")([0-9a-f]{64}|[0-9a-f]{11,12})(?:"|\\n|\.json)`)

// see notes the images that a text names.
func (t *tracker) see(text []byte) error {
	var fresh []string
	for _, found := range imageInText.FindAllSubmatch(text, -1) {
		if start := string(found[1]) + string(found[2]); !t.seen[start] {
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
	return t.withMaking(func(n *notes, k *making, all store) {
		had := maps.Clone(n.Images)
		k.Failed = failed
		k.account(n, all)
		if !failed {
			t.notePulls(n, k, all, had)
		}
		delete(n.Makings, t.key)
	})
}

// abandon accounts for a making whose client has gone. The daemon may still finish it, so
// until the close it counts for the images that it has named, and no others.
func (t *tracker) abandon() error {
	return t.withMaking(func(n *notes, k *making, all store) {
		k.account(n, all)
		k.Failed = true
	})
}

func (t *tracker) withMaking(change func(*notes, *making, store)) error {
	return t.withNotes(func(n *notes, save func() error) error {
		k := n.Makings[t.key]
		if k == nil {
			return nil
		}
		all, err := t.readStore(t.life)
		if err != nil {
			return err
		}
		change(n, k, all)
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
		if moved.Was != moved.Now || n.anyMaking(func(k *making) bool { return k.asks(tag) }) {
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
