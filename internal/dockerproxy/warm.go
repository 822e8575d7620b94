package dockerproxy

import (
	"context"
	"maps"
	"slices"

	"github.com/scrub/scrub/internal/surface/container"
)

// Stock is the images that earlier tasks have saved for this one.
type Stock interface {
	Images() []container.Pulled
	// Load gives the daemon one of them, with no name.
	Load(ctx context.Context, d container.Client, id string)
}

// fetch says which images a making may take from a registry.
type fetch int

const (
	fetchesNone  fetch = iota
	fetchesNamed       // a pull
	fetchesBases       // a build whose bases become images, which BuildKit's do not
)

// warm loads the saved images that a call may be about to pull. They are named as its results
// first, so they go at the close whatever becomes of it.
func (t *tracker) warm(what fetch, name string) error {
	t.fetches = what
	if t.Stock == nil {
		return nil
	}
	stock := t.Stock()
	if stock == nil {
		return nil
	}
	t.saved = stock.Images()
	asked := making{Names: []string{container.WithTag(name)}, Short: t.daemon.isPodman()}
	for _, m := range t.saved {
		wanted := what == fetchesBases && m.Base || what == fetchesNamed && slices.ContainsFunc(m.Names, asked.asks)
		if !wanted {
			continue
		}
		err := t.see([]byte(m.ID))
		if err != nil {
			return err
		}
		stock.Load(t.life, t.daemon.Client, m.ID)
	}
	return nil
}

// notePulls adds what a call that has succeeded took from a registry. had is the task's images before
// that was accounted for. Podman may answer a pull with an image that it has, so one that was there
// counts only if it is a saved one, and has got a new name.
func (t *tracker) notePulls(n *notes, k *making, all store, had map[string]bool) {
	for _, m := range all {
		_, old := k.Before[m.ID]
		isSaved := slices.ContainsFunc(t.saved, func(p container.Pulled) bool { return p.ID == m.ID })
		if !n.Images[m.ID] || !isSaved && (old || had[m.ID]) || len(m.RepoDigests) == 0 {
			continue
		}
		var names []string
		switch {
		case t.fetches == fetchesNamed && k.saw(m):
			names = slices.DeleteFunc(slices.Concat(m.tags(), m.RepoDigests), func(name string) bool { return !k.asks(name) })
		case t.fetches == fetchesBases && len(m.RepoTags) == 0:
			names = m.RepoDigests
		case t.fetches == fetchesBases:
			names = slices.DeleteFunc(m.tags(), n.awaited)
		}
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return k.tagged(name) == m.ID })
		if len(names) == 0 {
			continue
		}
		was := n.Pulled[m.ID]
		n.Pulled[m.ID] = container.Pulled{
			ID: m.ID, Base: was.Base || t.fetches == fetchesBases,
			Names: slices.Compact(slices.Sorted(slices.Values(slices.Concat(was.Names, names)))),
		}
	}
}

// Pulled returns the images that the task has taken from a registry, but for those that the policy keeps.
func (t Task) Pulled() ([]container.Pulled, error) {
	n, err := t.readNotes()
	var all []container.Pulled
	for _, id := range slices.Sorted(maps.Keys(n.Pulled)) {
		if m := n.Pulled[id]; !slices.ContainsFunc(m.Names, t.keepsTag) {
			all = append(all, m)
		}
	}
	return all, err
}
