package runlog

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
)

// dropNames ships a run's journal, outputs and report if the policy says where,
// and leaves only the counts.
func (l *Log) dropNames(ctx context.Context, receipt *audit.Receipt, r *audit.Report, ship bool) error {
	folder := l.path(receipt.Run, "")
	if ship {
		if err := l.SaveWhatFits(ctx, r, func(room *state.Room) error { return l.shipRecord(ctx, folder, receipt.Run, r, room) }); err != nil {
			return err
		}
	} else if cmp.Or(receipt.Outputs, receipt.Collected, receipt.Captured) != nil {
		r.Warnings = append(r.Warnings, "the task's outputs were dropped, since the next task could read scrub's state; a [[ship]] entry would save them")
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if !outlastsNames(entry.Name()) {
			err = errors.Join(err, l.e.Store.Remove(ctx, filepath.Join(folder, entry.Name())))
		}
	}
	stripNames(receipt)
	return err
}

// stripNames leaves no text in a receipt that its task could have chosen.
func stripNames(receipt *audit.Receipt) {
	receipt.NamesDropped, receipt.Program = true, ""
	for _, saved := range savedFiles(receipt) {
		saved.Path = ""
		if saved.Incomplete != "" && saved.Incomplete != receipt.CutOff { // any other reason may name a file
			saved.Incomplete = "not all was saved"
		}
	}
	for i := range receipt.Commands {
		receipt.Commands[i].Program = ""
	}
	for i := range receipt.Inputs {
		receipt.Inputs[i].Path = ""
	}
	var totals []audit.Connection
	for _, c := range receipt.Connections {
		switch {
		case c.Destination == others:
		case c.Unlisted:
			c.Destination, c.Wildcard = "unlisted", ""
		case c.Wildcard != "":
			c.Destination = c.Wildcard
		}
		totals = addConnection(totals, c)
	}
	receipt.Connections = totals
}

func (l *Log) shipRecord(ctx context.Context, folder, run string, r *audit.Report, room *state.Room) error {
	shipper, err := l.e.Shipper(room)
	if err != nil {
		return err
	}
	files, err := handover.Glob(ctx, []string{pattern.Quote(folder) + "/**"})
	if err != nil {
		return err
	}
	return shipper.Ship(ctx, l.e.Policy.Ship[0], "run"+run+"-record", files, r)
}

// outlastsNames reports whether an entry of a run's folder stays for as long as the run
// does. Its layers hold only what was meant to outlive the task, and have no other copy.
func outlastsNames(name string) bool { return name == state.ReceiptFile || name == state.UnsavedLayers }
