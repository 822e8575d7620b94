package runlog

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
)

// These keep every receipt below state.MaxRecord. Each list has room of its own, counted as
// it is stored, so that nothing a task does can crowd out another kind of evidence.
const (
	mostListed   = 1000
	listRoom     = 512 << 10
	tripwireRoom = 6 << 20 // and any number of them
	longestText  = 4096    // as long as a path
	longestWhy   = 256     // each connection may be given one after it is listed
)

// The lists, as a receipt names them when they are cut short.
const (
	tripwireList    = "tripwires"
	destinationList = "destinations"
)

// bounds tracks the room that a receipt's lists have used.
type bounds struct {
	lists   map[string]*usage
	clipped int // texts
}

type usage struct {
	listed, bytes, leftOut int
	seen                   map[string]bool
}

func (b *bounds) usage(list string) *usage {
	if b.lists == nil {
		b.lists = map[string]*usage{}
	}
	if b.lists[list] == nil {
		b.lists[list] = &usage{seen: map[string]bool{}}
	}
	return b.lists[list]
}

// admit takes room for an item, or counts it as left out.
func (b *bounds) admit(list string, item any) bool {
	u := b.usage(list)
	stored, _ := json.Marshal(item) // it is made of texts and numbers
	bytes := u.bytes + len(stored) + len(",")
	fits := u.listed < mostListed && bytes <= listRoom
	if list == tripwireList {
		fits = bytes <= tripwireRoom
	}
	if !fits {
		u.leftOut++
		return false
	}
	u.listed++
	u.bytes = bytes
	return true
}

// extend appends to one of the receipt's lists, as far as that has room.
func extend[T any](b *bounds, name string, list []T, more ...T) []T {
	for _, item := range more {
		fits := b.admit(name, item)
		if fits {
			list = append(list, item)
		}
	}
	return list
}

// unite is extend for a list that has each text once.
func (b *bounds) unite(name string, list, more []string) []string {
	seen := b.usage(name).seen
	for _, text := range more {
		if !seen[text] {
			seen[text] = true
			list = extend(b, name, list, b.clip(text, longestText))
		}
	}
	return list
}

func (b *bounds) clip(text string, longest int) string {
	if len(text) <= longest {
		return text
	}
	b.clipped++
	return strings.ToValidUTF8(text[:longest], "") + "…"
}

// boundRest bounds what events do not add to bit by bit.
func (b *bounds) boundRest(r *audit.Receipt) {
	texts := []*string{&r.Job, &r.Program, &r.CutOff, &r.Ceiling}
	for _, saved := range savedFiles(r) {
		texts = append(texts, &saved.Path, &saved.Incomplete)
	}
	for _, text := range texts {
		*text = b.clip(*text, longestText)
	}
	r.Inputs = extend(b, "inputs", nil, r.Inputs...)
	r.Carried = extend(b, "bundles", nil, r.Carried...)
	labels := r.Labels.All()
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		fits := b.admit("labels", []string{key, labels[key]})
		if !fits {
			delete(labels, key)
		}
	}
	r.Labels = audit.Labels{}.With(labels)
}

// shortfalls says what did not fit.
func (b *bounds) shortfalls() (all []string) {
	for _, list := range slices.Sorted(maps.Keys(b.lists)) {
		if u := b.lists[list]; u.leftOut > 0 {
			all = append(all, fmt.Sprintf("it lists only %d %s, and leaves out %d", u.listed, list, u.leftOut))
		}
	}
	if b.clipped > 0 {
		all = append(all, fmt.Sprintf("texts that are cut short: %d", b.clipped))
	}
	return all
}

func savedFiles(r *audit.Receipt) []*audit.Outputs {
	all := []*audit.Outputs{r.Outputs, r.Diff, r.Collected, r.Captured}
	return slices.DeleteFunc(all, func(saved *audit.Outputs) bool { return saved == nil })
}
