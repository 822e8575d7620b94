package handover

import (
	"context"
	"fmt"

	"github.com/scrub/scrub/audit"
)

// Carry is one bundle that a task takes over, and hands on.
type Carry struct {
	Name, Path string
	Revision   int // 0 for the newest
}

// CheckCarries refuses a bundle that is damaged, or a version that is not retained.
func (s Store) CheckCarries(ctx context.Context, carries []Carry, labels audit.Labels) error {
	for _, c := range carries {
		if _, err := s.Find(ctx, c.Name, labels, c.Revision); err != nil {
			return err
		}
	}
	return nil
}

// RestoreAll notes what it restores in the receipt, whose Carried has the same order.
func (s Store) RestoreAll(ctx context.Context, carries []Carry, r *audit.Receipt) (warnings []string, err error) {
	for i, c := range carries {
		bundle, err := s.Find(ctx, c.Name, r.Labels, c.Revision)
		if err != nil {
			return warnings, err
		}
		if bundle == nil {
			continue
		}
		more, err := s.Restore(ctx, bundle, c.Path)
		warnings = append(warnings, more...)
		if err != nil {
			return warnings, err
		}
		r.Carried[i].Restored, r.Carried[i].Digest = bundle.Revision, bundle.Digest
	}
	return warnings, nil
}

// SaveAll is its counterpart. It saves nothing from a task that was cut off, perhaps in mid-write.
func (s Store) SaveAll(ctx context.Context, carries []Carry, r *audit.Receipt) (warnings []string) {
	for i, c := range carries {
		if r.CutOff != "" {
			warnings = append(warnings, fmt.Sprintf("bundle %s was not saved: the task was cut off", c.Name))
			continue
		}
		bundle, more, err := s.Save(ctx, c.Name, c.Path, r)
		warnings = append(warnings, more...)
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("bundle %s was not saved: %v", c.Name, err))
			continue
		}
		r.Carried[i].Saved, r.Carried[i].Digest = bundle.Revision, bundle.Digest
	}
	return warnings
}
