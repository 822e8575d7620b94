// Package needle lets a task's secrets be recognised by a process that was never told them: the
// one that closes a task, or runs its next command, is not the one that passed them on.
package needle

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Set holds salted hashes of one task's secrets. It never changes, so goroutines may share it.
// A nil Set is empty.
type Set struct {
	Version int       `json:"version"`
	Salt    string    `json:"salt"`
	Since   time.Time `json:"since,omitzero"` // no file that was last changed before has them from this task
	All     []needle  `json:"all"`

	indexed sync.Once
	tags    *[1 << 16]bool
	longest int
	short   bool // some needle is shorter than a full tag
	readers sync.Pool
}

type needle struct {
	Name   string `json:"name,omitempty"` // of the variable
	Tag    uint16 `json:"tag"`            // of its start, so that few places need hashing
	Length int    `json:"length"`
	Sum    []byte `json:"sum"`
}

const version = 1

// New returns the set of a task that has had no secret yet.
func New() *Set {
	return &Set{Version: version, Salt: rand.Text(), Since: tree.Now().UTC()}
}

// Forms returns the ways in which a value shows: as it is, without the space around it, in a URL,
// in JSON, and at each offset within base64. It leaves out those that would be met by chance.
func Forms(value string) []string {
	bare := strings.TrimSpace(value)
	if !redact.Distinctive(bare) {
		return nil
	}
	quoted, _ := json.Marshal(bare) // a string always encodes
	inJSON := string(quoted[1 : len(quoted)-1])
	lessEscaped := strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(inJSON)
	forms := []string{bare, url.QueryEscape(bare), inJSON, lessEscaped, strings.ReplaceAll(lessEscaped, "/", `\/`)}
	for skip := range 3 {
		whole := bare[skip:]
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3])))
	}
	forms = slices.DeleteFunc(forms, func(form string) bool { return len(form) < shortTagged })
	slices.Sort(forms)
	return slices.Compact(forms)
}

// With returns a set that also has these values, which are given by variable.
func (s *Set) With(tokens map[string]string) *Set {
	if len(tokens) == 0 {
		return s
	}
	if s == nil {
		s = New()
	}
	more := &Set{Version: s.Version, Salt: s.Salt, Since: s.Since, All: slices.Clone(s.All)}
	for _, name := range slices.Sorted(maps.Keys(tokens)) {
		for _, form := range Forms(tokens[name]) {
			next := needle{Name: name, Tag: tag([]byte(form)), Length: len(form), Sum: s.sum([]byte(form))}
			if !slices.ContainsFunc(more.All, func(other needle) bool { return bytes.Equal(other.Sum, next.Sum) }) {
				more.All = append(more.All, next)
			}
		}
	}
	return more
}

// Empty reports whether there is nothing to look for.
func (s *Set) Empty() bool { return s == nil || len(s.All) == 0 }

// Conceal has this process mask the values in every name and message from now on.
func (s *Set) Conceal() {
	if s.Empty() {
		return
	}
	redact.ConcealBy(s.Salt, func(text string) string {
		masked, _ := s.Mask([]byte(text))
		return string(masked)
	})
}

// A tag is of this many bytes, or of the fewer if a needle has no more.
const tagged, shortTagged = 8, redact.ShortestGiven

func tag(text []byte) uint16 {
	const golden = 0x9e3779b97f4a7c15
	if len(text) < tagged {
		var padded [tagged]byte
		copy(padded[:shortTagged], text)
		text = padded[:]
	}
	return uint16(binary.LittleEndian.Uint64(text) * golden >> 48)
}

func (s *Set) sum(text []byte) []byte {
	sum := sha256.Sum256(append([]byte(s.Salt), text...))
	return sum[:]
}

func (s *Set) index() {
	s.indexed.Do(func() {
		s.tags = new([1 << 16]bool)
		for _, n := range s.All {
			s.tags[n.Tag], s.longest = true, max(s.longest, n.Length)
			s.short = s.short || n.Length < tagged
		}
	})
}

// find returns where in a text the first secret starts, and the longest that does so, or nil.
func (s *Set) find(text []byte) (at int, found *needle) {
	if s.Empty() {
		return 0, nil
	}
	s.index()
	for at := 0; at+shortTagged <= len(text); at++ {
		if !s.tags[tag(text[at:])] && (!s.short || !s.tags[tag(text[at:at+shortTagged])]) {
			continue
		}
		for i, n := range s.All {
			fits := n.Length >= shortTagged && n.Length <= len(text)-at && n.Tag == tag(text[at:at+n.Length])
			if fits && (found == nil || n.Length > found.Length) && bytes.Equal(s.sum(text[at:at+n.Length]), n.Sum) {
				found = &s.All[i]
			}
		}
		if found != nil {
			return at, found
		}
	}
	return 0, nil
}

// In reports whether a text holds a secret.
func (s *Set) In(text []byte) bool {
	_, found := s.find(text)
	return found != nil
}
