package secrets

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"sync"
)

const memoVersion = 1

// Key stands for a file's content, or for a state of one file.
type Key [16]byte

// NewKey hashes text into a Key.
func NewKey(text []byte) Key {
	sum := sha256.Sum256(text)
	return Key(sum[:len(Key{})])
}

// Result is what the scan of some content gave.
type Result struct {
	Hits        []Hit  `json:"hits,omitempty"`
	Opaque      Opaque `json:"opaque,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"` // of opaque content, so that it can be accepted
	Guessable   bool   `json:"guessable,omitempty"`   // that content is a credential file's
}

// Memo carries results from one scan to the next. It is safe for concurrent use.
//
// Stored, it is a line of JSON with the results that are not empty, then pairs
// of keys (a file's state, or zeros, and its content), then a SHA-256 of all that.
type Memo struct {
	scanner string
	mu      sync.Mutex
	states  map[Key]Key
	results map[Key]Result
	used    map[[2]Key]bool // only these are stored, so a memo never outgrows what was scanned
}

type memoHeader struct {
	Version int               `json:"version"`
	Scanner string            `json:"scanner"`
	Results map[string]Result `json:"results"`
}

// OpenMemo reads what Bytes returned. A memo that is damaged, newer or made
// with another Scanner.Version is taken as empty, which costs only time.
func OpenMemo(stored []byte, scanner string) *Memo {
	m := &Memo{scanner: scanner, states: map[Key]Key{}, results: map[Key]Result{}, used: map[[2]Key]bool{}}
	body := stored[:max(0, len(stored)-sha256.Size)]
	line, pairs, _ := bytes.Cut(body, []byte{'\n'})
	const size = len(Key{})
	if sum := sha256.Sum256(body); !bytes.Equal(sum[:], stored[len(body):]) || len(pairs)%(2*size) != 0 {
		return m
	}
	var header memoHeader
	if err := json.Unmarshal(line, &header); err != nil || header.Version != memoVersion || header.Scanner != scanner {
		return m
	}
	for pair := range slices.Chunk(pairs, 2*size) {
		content := Key(pair[size:])
		m.states[Key(pair)], m.results[content] = content, header.Results[hex.EncodeToString(content[:])]
	}
	delete(m.states, Key{})
	return m
}

// ByState returns the result for a file whose state is as it was at Put.
func (m *Memo) ByState(state Key) (Result, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	content, ok := m.states[state]
	if ok {
		m.used[[2]Key{state, content}] = true
	}
	return m.results[content], ok
}

// ByContent returns the result for content that was scanned under any name.
func (m *Memo) ByContent(content Key) (Result, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	result, ok := m.results[content]
	return result, ok
}

// Put records a result. A zero state says that only content can be trusted.
func (m *Memo) Put(state, content Key, result Result) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.results[content], m.used[[2]Key{state, content}] = result, true
}

// Bytes returns the memo for storing. The same memo gives the same bytes.
func (m *Memo) Bytes() []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	header := memoHeader{memoVersion, m.scanner, map[string]Result{}}
	var pairs []byte
	for _, pair := range slices.SortedFunc(maps.Keys(m.used), comparePairs) {
		pairs = append(append(pairs, pair[0][:]...), pair[1][:]...)
		if result := m.results[pair[1]]; len(result.Hits) > 0 || result.Opaque != "" {
			header.Results[hex.EncodeToString(pair[1][:])] = result
		}
	}
	line, _ := json.Marshal(header) // strings and numbers always marshal
	body := slices.Concat(line, []byte{'\n'}, pairs)
	sum := sha256.Sum256(body)
	return append(body, sum[:]...)
}

func comparePairs(a, b [2]Key) int {
	if order := bytes.Compare(a[0][:], b[0][:]); order != 0 {
		return order
	}
	return bytes.Compare(a[1][:], b[1][:])
}
