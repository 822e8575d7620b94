package state

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/scrub/scrub/audit"
)

// encodeReceipt returns a receipt's file, and the link to that.
func encodeReceipt(r *audit.Receipt) ([]byte, audit.Link, error) {
	r.Version = RecordVersion
	data, err := json.Marshal(r)
	data = append(data, '\n')
	return data, audit.Link{Run: r.Run, Digest: fmt.Sprintf("%x", sha256.Sum256(data))}, err
}

// ending is the part of a receipt that only a run which has ended has.
type ending struct {
	Ended    time.Time   `json:"ended"`
	Verdict  string      `json:"verdict"`
	Previous *audit.Link `json:"previous"`
}

// receiptFile is what the chain needs to know of a receipt's file.
type receiptFile struct {
	audit.Link
	ending
	empty bool  // as a power cut may leave one that was never sealed
	err   error // of reading or decoding it
}

func (s receiptFile) missing() bool { return errors.Is(s.err, os.ErrNotExist) }

func (d *Dir) readReceiptFile(run string) (s receiptFile) {
	s.Run = run
	if !ValidRun(run) {
		s.err = os.ErrNotExist
		return s
	}
	f, err := OpenRecord(RunPath(d.path, run, ReceiptFile), os.O_RDONLY)
	if err != nil {
		s.err = err
		return s
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxRecord+1))
	s.Digest = fmt.Sprintf("%x", sha256.Sum256(data))
	s.empty = err == nil && len(data) == 0
	s.err = errors.Join(err, json.Unmarshal(data, &s.ending))
	return s
}
