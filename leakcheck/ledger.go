package leakcheck

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/proc"
)

const (
	ledgerVersion = 1
	maxLedger     = 1 << 20
)

// outstanding lists everything that one run may have planted.
type outstanding struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Boot    string `json:"boot"`

	Edits     []edit           `json:"edits"`
	Sockets   []string         `json:"sockets"`
	Folders   []string         `json:"folders"` // made for markers, outermost first
	Times     map[string]int64 `json:"times"`   // mtime of each folder that gained an entry
	Processes []proc.Process   `json:"processes"`
}

// edit is text appended to a file.
type edit struct {
	Path     string `json:"path"`
	Text     string `json:"text"`
	Created  bool   `json:"created,omitempty"`
	Size     int64  `json:"size,omitempty"`     // before
	Modified int64  `json:"modified,omitempty"` // before, in nanoseconds
}

func newOutstanding() outstanding {
	return outstanding{Version: ledgerVersion, ID: randomHex(5), Boot: proc.Boot(), Times: map[string]int64{}}
}

func (o outstanding) name() string { return namePrefix + o.ID }

func (o outstanding) noteTime(folder string) {
	if info, err := os.Lstat(folder); err == nil {
		o.Times[folder] = info.ModTime().UnixNano()
	}
}

// ledger is a locked file with an outstanding on each line, of which the last
// whole one counts. A nil ledger stores nothing.
type ledger struct {
	file       *os.File
	folderTime int64
}

func openLedger(path string) (*ledger, error) {
	if path == "" {
		return nil, nil
	}
	l := &ledger{}
	if info, err := os.Stat(filepath.Dir(path)); err == nil {
		l.folderTime = info.ModTime().UnixNano()
	}
	var err error
	l.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, fault.New("make room there, or remove what is in the way", "cannot keep a list of the markers: %w", err)
	}
	var st unix.Stat_t
	locked := unix.Flock(int(l.file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	switch err = unix.Fstat(int(l.file.Fd()), &st); {
	case errors.Is(locked, unix.EWOULDBLOCK), err == nil && st.Nlink == 0:
		err = fault.New("wait for it to end", "another leak test is running: it holds %s", path)
	case err == nil && (st.Mode&unix.S_IFMT != unix.S_IFREG || st.Nlink > 1 || int(st.Uid) != os.Geteuid()):
		err = fault.New("remove it", "%s is not a file that scrub made", path)
	}
	if err != nil {
		l.keep()
		return nil, err
	}
	return l, nil
}

func (l *ledger) read() (outstanding, error) {
	if l == nil {
		return outstanding{}, nil
	}
	data, err := io.ReadAll(io.LimitReader(l.file, maxLedger+1))
	if err != nil {
		return outstanding{}, err
	}
	o, err := parseLedger(data)
	if err != nil {
		return o, fault.New("remove it, and any line with \""+secretPrefix+"\" from the shell's login files", "%s: %w", l.file.Name(), err)
	}
	return o, nil
}

// parseLedger ignores a last line that was cut off: nothing in it was planted.
func parseLedger(data []byte) (o outstanding, err error) {
	if len(data) > maxLedger {
		return o, errors.New("the list of markers is too large to be one")
	}
	end := bytes.LastIndexByte(data, '\n')
	if end < 0 {
		return o, nil
	}
	err = json.Unmarshal(data[bytes.LastIndexByte(data[:end], '\n')+1:end], &o)
	if o.Version > ledgerVersion {
		return outstanding{}, fmt.Errorf("a newer scrub wrote this list of markers (version %d)", o.Version)
	}
	id, _ := hex.DecodeString(o.ID) // what does not decode fails the comparison
	sound := err == nil && o.Version == ledgerVersion && o.ID != "" && hex.EncodeToString(id) == o.ID
	for _, e := range o.Edits {
		sound = sound && strings.Contains(e.Text, secretPrefix) && e.Size >= 0
	}
	if !sound {
		return outstanding{}, errors.New("the list of markers is damaged")
	}
	return o, nil
}

func (l *ledger) write(o outstanding) error {
	if l == nil {
		return nil
	}
	line, err := json.Marshal(o)
	if err == nil {
		_, err = l.file.Write(append(line, '\n'))
	}
	if err != nil {
		return fault.New("make room there", "cannot keep a list of the markers: %w", err)
	}
	return nil
}

// clear forgets an earlier run's markers.
func (l *ledger) clear() error {
	if l == nil {
		return nil
	}
	return l.file.Truncate(0)
}

// keep unlocks the ledger, and leaves it for the next run.
func (l *ledger) keep() {
	if l != nil {
		l.file.Close()
	}
}

// discard removes the ledger, unless the cleanup did.
func (l *ledger) discard() error {
	if l == nil {
		return nil
	}
	defer l.file.Close()
	ours, _ := l.file.Stat() // a nil is the same as no file
	if there, _ := os.Lstat(l.file.Name()); !os.SameFile(ours, there) {
		return nil
	}
	if err := os.Remove(l.file.Name()); err != nil {
		return err
	}
	setModified(filepath.Dir(l.file.Name()), l.folderTime)
	return nil
}
