package dockerproxy

import (
	"maps"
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

// asks reports whether the call may set a tag, as the daemon spells it.
func (k *making) asks(tag string) bool {
	return !isPin(tag) && slices.ContainsFunc(k.Names, func(name string) bool {
		candidate := tag
		if strings.HasSuffix(name, ":") {
			candidate = tag[:strings.LastIndex(tag, ":")+1]
		}
		return container.Means(name, candidate, k.Short)
	})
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
			if isNew(ancestor) || n.Images[ancestor.ID] { // a build may pull a base that the task had with no name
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
	return n.anyMaking(func(k *making) bool { return k.asks(tag) && !k.Failed })
}

func (n *notes) anyMaking(is func(*making) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(n.Makings)), is)
}
