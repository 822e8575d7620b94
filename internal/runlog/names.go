package runlog

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/seal"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/verdict"
)

// Where tasks could read the state folder, one run's records would hand the next task what a
// scrub has just taken from it. So all of them but the receipt are sealed, and that keeps counts.

// sealedFiles are those that are sealed one by one.
var sealedFiles = []string{state.ReportFile, state.JournalFile, state.EventsFile}

// outputFolders are sealed together.
var outputFolders = []string{state.OutputsFolder, state.IncompleteOutputs, state.EvidenceFolder}

// hideNames first ships the records, if the policy says where.
func (l *Log) hideNames(ctx context.Context, receipt *audit.Receipt, r *audit.Report, ship bool) error {
	folder := l.path(receipt.Run, "")
	if ship {
		if err := l.SaveWhatFits(ctx, r, func(room *state.Room) error { return l.shipRecord(ctx, folder, receipt.Run, r, room) }); err != nil {
			return err
		}
	}
	for _, name := range sealedFiles {
		if err := l.sealFile(l.path(receipt.Run, name)); err != nil {
			verdict.WarnAnyone(r, "this run's "+name+" was not retained: "+err.Error())
		}
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if !outlastsNames(entry.Name()) && !strings.HasSuffix(entry.Name(), seal.Suffix) {
			err = errors.Join(err, l.e.Store.Remove(ctx, filepath.Join(folder, entry.Name())))
		}
	}
	stripNames(receipt)
	return err
}

func (l *Log) key() seal.Key { return l.e.Baseline.Key }

func (l *Log) sealFile(path string) error {
	plain, err := state.OpenRecord(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer plain.Close()
	sealed, err := atomicfile.Create(path+seal.Suffix, state.FileMode)
	if err != nil {
		return err
	}
	defer sealed.Discard()
	err = l.key().Fill(sealed, func(w io.Writer) error {
		_, err := io.Copy(w, plain)
		return err
	})
	if err != nil {
		return err
	}
	return sealed.CommitNoSync(filepath.Base(path) + seal.Suffix)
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
