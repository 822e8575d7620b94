package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/atomicfile"
)

// RecordVersion is the format of receipts and bundles.
const RecordVersion = 1

// MaxRecord is the size of the largest record that can be read back.
const MaxRecord = 16 << 20

// ErrNewerRecord marks a record of a later format than this scrub knows.
var ErrNewerRecord = errors.New("its format is newer than this scrub")

// OpenRecord opens a regular file. It neither follows a link nor waits on a
// pipe that a task has put in the file's place.
func OpenRecord(path string, flag int) (*os.File, error) {
	f, err := os.OpenFile(path, flag|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return f, nil
}

// ReadRecord decodes a JSON file of RecordVersion, and refuses any other.
func ReadRecord[T any](path string, record *T) error { return ReadVersions(path, record) }

// ReadVersions decodes a JSON file into the record for its version: the first for version
// 1, and so on. It refuses any other version, and any field that the record lacks.
func ReadVersions(path string, records ...any) error {
	f, err := OpenRecord(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxRecord))
	if err != nil {
		return err
	}
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	switch {
	case head.Version > len(records):
		return fault.New("use the newer scrub that wrote it", "%s: %w", path, ErrNewerRecord)
	case head.Version < 1:
		return fmt.Errorf("%s is damaged: it has no version", path)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(records[head.Version-1]); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// WriteRecord replaces a JSON file, atomically and durably.
func WriteRecord[T any](path string, record *T) error {
	return atomicfile.Fill(path, FileMode, func(w io.Writer) error { return json.NewEncoder(w).Encode(record) })
}
