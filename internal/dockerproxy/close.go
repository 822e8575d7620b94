package dockerproxy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/sys/step"
)

// residue is something of the task's that a daemon holds.
type residue struct {
	Object      // Err says why it is not to be touched
	means  bool // it is a twin or a pin, and of no interest once it is gone
	undo   func() error
}

// Rounds of the close after the first are for what was still ending, such as a cancelled build.
const (
	rounds     = 8
	roundPause = 500 * time.Millisecond
)

// Close undoes what the task did, and rereads the daemon to find what is left. What the policy
// keeps stays, and is in neither list. Close needs no Serve, and may be repeated after a crash
// or a reboot. With an error, more may be left than it says. Only ctx bounds the wait for the daemon.
func (t Task) Close(ctx context.Context) (undone, left []Object, err error) {
	err = t.check()
	if err != nil {
		return nil, nil, err
	}
	p := t.open(ctx)
	defer p.daemon.close()
	err = p.daemon.greet(ctx)
	if err != nil && !t.hasNotes() && ctx.Err() == nil {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	tried := map[string]error{}
	for round := 0; ; round++ {
		earlier := maps.Clone(tried)
		found, err := p.sweep(ctx, round < rounds, tried)
		acted, again := false, false
		left = nil
		for _, r := range found {
			_, before := earlier[r.Name]
			acted, again = acted || r.Err == nil, again || r.Err == nil && before
			if !before && !r.means && r.Err == nil {
				undone = append(undone, r.Object)
			}
			left = append(left, Object{Name: r.Name, Err: cmp.Or(r.Err, tried[r.Name], errRemains)})
		}
		// Only a reading on which nothing was done says what is left.
		if !acted || round == rounds {
			return without(undone, left), left, err
		}
		if again {
			pause(ctx, roundPause)
		}
	}
}

func without(all, some []Object) []Object {
	return slices.DeleteFunc(all, func(o Object) bool {
		return slices.ContainsFunc(some, func(other Object) bool { return other.Name == o.Name })
	})
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}

// sweep reads each sort in an order in which they can go. If it is to act, it undoes what it
// finds of one before it reads the next, and puts the outcomes in tried.
func (p *proxy) sweep(ctx context.Context, act bool, tried map[string]error) (found []residue, err error) {
	objects := func(sort string) func(context.Context) ([]residue, error) {
		return func(ctx context.Context) ([]residue, error) { return p.objectResidue(ctx, sort) }
	}
	var failures []error
	for _, read := range []func(context.Context) ([]residue, error){
		objects("pod"), objects("container"), objects("volume"), objects("network"), objects("secret"),
		p.historyResidue, p.tagResidue, p.imageResidue, p.cacheResidue,
	} {
		some, err := read(ctx)
		failures = append(failures, err)
		for _, r := range some {
			if act && r.Err == nil {
				tried[r.Name] = unlessMissing(step.Do(r.undo))
			}
		}
		found = append(found, some...)
	}
	return found, errors.Join(failures...)
}

func (p *proxy) objectResidue(ctx context.Context, sort string) (found []residue, err error) {
	all, err := p.list(ctx, sort, filters{})
	if err != nil {
		return nil, err
	}
	spared, err := p.inKeptPods(ctx, sort)
	if err != nil {
		return nil, err
	}
	for _, o := range all {
		if !o.own || slices.Contains(spared, o.ID) || p.keepsObject(o) {
			continue
		}
		users, err := p.users(ctx, o)
		if err != nil {
			return found, err
		}
		if slices.ContainsFunc(users, p.isKeptOfTask) {
			continue
		}
		found = append(found, residue{
			Object: Object{Name: o.String(), Err: usedByOthers(users)},
			means:  twinName.MatchString(o.Name),
			undo:   func() error { return p.removeForGood(ctx, o, users) },
		})
	}
	return found, nil
}

func (t Task) keepsObject(o object) bool {
	return t.keeps(o.sort, o.Name) && !twinName.MatchString(o.Name)
}

func (t Task) isKeptOfTask(c object) bool { return c.own && t.keeps(c.sort, c.Name) }

// inKeptPods returns the containers that stay because their pod does.
func (p *proxy) inKeptPods(ctx context.Context, sort string) (ids []string, err error) {
	if sort != "container" || p.Kept == nil {
		return nil, nil
	}
	pods, err := p.list(ctx, "pod", nil)
	for _, pod := range pods {
		members, failed := p.users(ctx, pod)
		err = errors.Join(err, failed)
		switch {
		case p.keepsObject(pod):
			ids = append(ids, pod.members()...)
		case slices.ContainsFunc(members, p.isKeptOfTask):
			ids = append(ids, pod.InfraID)
		}
	}
	return ids, err
}

func (p *proxy) removeForGood(ctx context.Context, o object, users []object) error {
	// A crash may have come between making a container and noting its volumes.
	for _, c := range append(users, o) {
		if c.sort != "container" {
			continue
		}
		err := p.noteContainer(ctx, c.ID)
		if err != nil {
			return err
		}
	}
	err := p.daemon.Remove(ctx, o.sort, o.ID)
	if unlessMissing(err) != nil {
		return err
	}
	return p.forget(o)
}

func (p *proxy) historyResidue(ctx context.Context) (found []residue, err error) {
	refs, err := p.ownHistory(ctx)
	for _, ref := range refs {
		found = append(found, residue{Object: Object{Name: "build-history " + ref}, undo: func() error { return p.daemon.Remove(ctx, "history", ref) }})
	}
	return found, err
}

func (p *proxy) cacheResidue(ctx context.Context) (found []residue, err error) {
	own, err := p.ownCache(ctx)
	query := filters{"id": {anyOf(own)}}.query()
	pruned := false
	var outcome error
	prune := func() error { // one call takes them all
		if !pruned {
			pruned, outcome = true, p.daemon.call(ctx, http.MethodPost, "/build/prune", query, nil, nil)
		}
		return outcome
	}
	for _, record := range own {
		r := residue{Object: Object{Name: "build-cache " + record.id}, undo: prune}
		if record.needed {
			r.Err = ErrInUse
		}
		found = append(found, r)
	}
	return found, err
}
