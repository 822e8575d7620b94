package runlog

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
)

const (
	// eventRoom is held beyond the last event, so that a task which fills the disk cannot keep
	// what it did off the record. A small disk holds a sixteenth of scrub's reserve.
	eventRoom    = 256 << 10
	longestEvent = 8 << 20
)

// eventFile is the events of one run, a line each.
type eventFile struct {
	folder string
	room   int64 // to hold beyond the last
}

func (l *Log) eventFile(run string) eventFile {
	return eventFile{l.path(run, ""), min(eventRoom, l.e.Store.Reserve().Bytes/16)}
}

func (ef eventFile) open(flag int) (*os.File, error) {
	return state.OpenRecord(ef.folder+"/"+state.EventsFile, flag)
}

// write starts a line of its own, whatever a failed write has left before it.
func (ef eventFile) write(e Event) error {
	e.Version = eventVersion
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(ef.folder, 0o700); err != nil { // a task of scrub's own user may have removed it
		return err
	}
	f, err := ef.open(os.O_WRONLY | os.O_CREATE | os.O_APPEND)
	if err != nil {
		return err
	}
	err = step.Do(func() error {
		if err := ef.makeRoom(f, int64(len(line)+1), e.vital()); err != nil {
			return err
		}
		_, err := f.Write(append([]byte{'\n'}, line...))
		return err
	})
	return errors.Join(err, f.Close())
}

// makeRoom tops up the room that is held. On a full disk, the last half of that is for vital
// events alone, and no line is begun that would be cut short.
func (ef eventFile) makeRoom(f *os.File, size int64, vital bool) error {
	var s unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &s); err != nil {
		return err
	}
	spare := s.Blocks*512 - s.Size - size
	if spare >= ef.room*3/4 {
		return nil
	}
	err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, s.Size, size+ef.room)
	if !state.IsFull(err) || spare >= ef.room/2 { // not every filesystem can allocate
		return nil
	}
	if !vital {
		return err
	}
	if spare >= 0 {
		return nil
	}
	return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, s.Size, size)
}

// trim gives back the room that the events have not used.
func (ef eventFile) trim() {
	f, err := ef.open(os.O_WRONLY)
	if err != nil {
		return
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil {
		_ = f.Truncate(info.Size()) // only a saving
	}
}

// each visits the events, and counts the lines that are none.
func (ef eventFile) each(visit func(Event)) (damaged int, err error) {
	f, err := ef.open(os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer f.Close()
	lines := bufio.NewReader(f)
	for err == nil {
		var line []byte
		line, err = readLine(lines)
		if len(line) == 0 {
			continue
		}
		var e Event
		if json.Unmarshal(line, &e) != nil || e.Version != eventVersion {
			damaged++
			continue
		}
		visit(e)
	}
	if errors.Is(err, io.EOF) {
		return damaged, nil
	}
	return damaged, err
}

// readLine returns only the start of a line that is longer than longestEvent.
func readLine(r *bufio.Reader) (line []byte, err error) {
	for {
		part, err := r.ReadSlice('\n')
		if len(line) < longestEvent {
			line = append(line, part...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.TrimSuffix(line, []byte{'\n'}), err
		}
	}
}
