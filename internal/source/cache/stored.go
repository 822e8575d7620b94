package cache

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
)

const storedVersion = 1

var errNewer = errors.New("a newer scrub wrote it")

// envelope is the stored form of a memo and of pins.
type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"` // of Data
	Data    json.RawMessage `json:"data"`
}

func seal[T any](value T) []byte {
	data, _ := json.Marshal(value) // only strings, lists and maps are sealed
	text, _ := json.Marshal(envelope{storedVersion, fmt.Sprintf("%x", sha256.Sum256(data)), data})
	return append(text, '\n')
}

// unseal takes no text for the zero value.
func unseal[T any](text []byte) (value T, err error) {
	var e envelope
	switch err := json.Unmarshal(text, &e); {
	case len(text) == 0:
		return value, nil
	case err == nil && e.Version > storedVersion:
		return value, errNewer
	case err != nil, e.Version != storedVersion, e.SHA256 != fmt.Sprintf("%x", sha256.Sum256(e.Data)):
		return value, errors.New("it is damaged")
	}
	err = json.Unmarshal(e.Data, &value)
	return value, err
}

// verified is what was read from an item.
type verified struct {
	Digest      string `json:"digest"`
	Description string `json:"description,omitempty"`
}

// Memo saves reading an entry again while its inodes and ctimes stay the same.
type Memo struct {
	mu       sync.Mutex
	old, new map[string]verified
}

// OpenMemo reads what Bytes returned. Anything else is an empty memo.
func OpenMemo(stored []byte) *Memo {
	old, _ := unseal[map[string]verified](stored) // losing it costs only time
	return &Memo{old: old, new: map[string]verified{}}
}

// Bytes returns the memo of the entries that matched since it was opened.
func (m *Memo) Bytes() []byte { return seal(m.new) }

// mostRetained bounds the time that it takes to read a memo.
const mostRetained = 20_000

// Retain has Bytes hold entries that have not been met too, as far as there is room: each
// repository's warm caches are seen only at the end of its own tasks.
func (m *Memo) Retain() {
	for state, v := range m.old {
		if len(m.new) >= mostRetained {
			return
		}
		m.new[state] = v
	}
}

func (m *Memo) put(state string, v verified) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.new[state] = v
}
