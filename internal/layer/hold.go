package layer

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
)

// Holder keeps a view's overlays mounted in a namespace of its own, so that the commands that
// start from there share them, and may overlap.
type Holder struct{ plan *Plan }

// Hold waits until nothing else has the view, and keeps it for as long as this process lives.
func (p *Plan) Hold() (Holder, error) {
	lock, err := p.awaitLastMount(false)
	if err != nil {
		return Holder{}, err
	}
	return Holder{p}, unix.Flock(lock, unix.LOCK_SH)
}

func (p *Plan) isHeld() bool {
	i := slices.IndexFunc(p.Layers, p.isOverlay)
	return i >= 0 && isMountPoint(p.part(i, "view"))
}

// Mount mounts the overlays, unless they are.
func (h Holder) Mount() error {
	p := h.plan
	if p == nil || p.isPinned() || p.isHeld() {
		return nil
	}
	p.dropStaleLinks()
	for i, l := range p.Layers {
		if !p.isOverlay(l) {
			continue
		}
		if err := p.mountAside(i); err != nil {
			h.unmount()
			return fault.New(p.cure(i), "cannot lay a view over %s: %w", l.Path, err)
		}
	}
	if p.Warm != nil {
		_ = p.Warm.overlay() // each command tries again, and says why it is cold
	}
	return nil
}

func (p *Plan) mountAside(i int) error {
	l, err := p.openLayer(i)
	if err != nil {
		return err
	}
	defer l.Lower.Close()
	defer l.Upper.Close()
	return p.overlay(i, l)
}

// Rest is for a moment at which the task has no process. If something is kept, the next command
// then gets new overlays, which show the files that others have replaced meanwhile.
func (h Holder) Rest() {
	if h.plan != nil && len(h.plan.Keep) > 0 {
		h.unmount()
	}
}

func (h Holder) unmount() {
	for i := range h.plan.Layers {
		_ = unix.Unmount(h.plan.part(i, "view"), unix.MNT_DETACH) // not every one is mounted
	}
	if h.plan.Warm != nil {
		_ = unix.Unmount(h.plan.Warm.Upper, unix.MNT_DETACH) // likewise
	}
}
