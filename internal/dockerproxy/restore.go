package dockerproxy

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/scrub/scrub/internal/surface/container"
)

// readImages first accounts for the calls that a crash cut off, and drops the notes of what
// is gone, so that a later close does not take others' images for them.
func (p *proxy) readImages(ctx context.Context) (all store, n notes, err error) {
	if !p.hasNotes() {
		return nil, newNotes(), nil
	}
	err = p.withNotes(func(stored *notes, _ func() error) error {
		n = *stored
		if len(n.Makings)+len(n.Tags)+len(n.Images) == 0 {
			return nil
		}
		all, err = p.readStore(ctx)
		if err != nil {
			return err
		}
		for key, k := range n.Makings {
			k.account(stored, all)
			delete(n.Makings, key)
		}
		maps.DeleteFunc(n.Images, func(id string, _ bool) bool { return all.byID(id).ID == "" })
		maps.DeleteFunc(n.Tags, func(tag string, moved move) bool {
			return all.byTag(p.pinOf(tag)).ID == "" && (all.byTag(tag).ID != moved.Now || moved.Now == moved.Was)
		})
		return nil
	})
	return all, n, err
}

// fate is what the close does with an image. The zero value leaves it, as it should be.
type fate struct {
	goes   bool
	used   bool  // a container was made from it
	inUse  error // it should go, and cannot
	needed bool  // a kept container knows it by its tag
}

func (t Task) fates(all store, n *notes, containers []object) map[string]fate {
	fates := map[string]fate{}
	spared, inUse := map[string]bool{}, map[string]error{}
	for _, m := range all.childrenFirst() {
		users := usersOfImage(containers, m.ID)
		needed := n.Images[m.ID] && slices.ContainsFunc(users, t.isKeptOfTask)
		// Someone else who has tagged it, or built on it, has made it theirs.
		if spared[m.ID] || !n.ownsImage(m) || t.keepsImage(m) || needed {
			spared[m.ParentID], fates[m.ID] = true, fate{needed: needed}
			continue
		}
		f := fate{goes: true, used: len(users) > 0, inUse: errors.Join(inUse[m.ID], usedByOthers(users))}
		if f.inUse != nil {
			inUse[m.ParentID] = f.inUse
		}
		fates[m.ID] = f
	}
	return fates
}

func (p *proxy) readFates(ctx context.Context) (store, notes, map[string]fate, error) {
	all, n, err := p.readImages(ctx)
	if err != nil || len(all) == 0 {
		return nil, n, nil, err
	}
	containers, err := p.list(ctx, "container", filters{})
	if err != nil {
		return nil, n, nil, err
	}
	return all, n, p.fates(all, &n, containers), nil
}

// tagResidue finds the tags to be put back or taken off. Those of an image that goes go with it.
func (p *proxy) tagResidue(ctx context.Context) (found []residue, err error) {
	all, n, fates, err := p.readFates(ctx)
	if err != nil {
		return nil, err
	}
	for _, tag := range slices.Sorted(maps.Keys(n.Tags)) {
		moved, holder := n.Tags[tag], all.byTag(tag)
		object := Object{Name: "image " + container.FamiliarTag(tag)}
		switch stays := holder.ID != moved.Now || moved.Was == moved.Now || holder.ID != "" && p.keepsTag(tag); {
		case !stays && all.byID(moved.Was).ID != "" && !n.Images[moved.Was]:
			object.Restored = true
			found = append(found, residue{Object: object, undo: func() error { return p.tag(ctx, moved.Was, tag) }})
		case !stays && holder.ID != "" && !fates[holder.ID].goes && !fates[holder.ID].needed:
			found = append(found, residue{Object: object, undo: func() error { return p.untag(ctx, tag) }})
		case all.byTag(p.pinOf(tag)).ID != "":
			found = append(found, residue{Object: Object{Name: "image " + p.pinOf(tag)}, means: true, undo: func() error { return p.unpin(ctx, all, tag) }})
		}
	}
	return found, nil
}

func (p *proxy) imageResidue(ctx context.Context) (found []residue, err error) {
	all, _, fates, err := p.readFates(ctx)
	for _, m := range all.childrenFirst() {
		f := fates[m.ID]
		if !f.goes {
			continue
		}
		name := container.FamiliarTag(append(m.tags(), container.ShortID(m.ID))[0])
		found = append(found, residue{Object: Object{Name: "image " + name, Err: f.inUse}, undo: func() error {
			_, err := p.remove(ctx, m.ID, !f.used) // Podman's force would take the containers
			return err
		}})
	}
	return found, err
}
