package rules

import (
	"bytes"
	"reflect"
	"regexp"
	"slices"
)

var (
	headings    = regexp.MustCompile(`(?m)^[ \t]*\[`)
	taskHeading = regexp.MustCompile(`(?m)^[ \t]*\[[ \t]*task[ \t]*\][^\n]*(\n|\z)`)
	freshOff    = regexp.MustCompile(`(?m)^([ \t]*fresh[ \t]*=[ \t]*)false`)
	keyLines    = regexp.MustCompile(`(?m)^[ \t]*[^#\s][^\n]*(\n|\z)`)
)

// RemoveKeep returns a policy's text without one [[keep]]. Comments and all other lines stay.
func RemoveKeep(text []byte, k Keep) ([]byte, error) {
	starts := append(headings.FindAllIndex(text, -1), []int{len(text)})
	var drafts [][]byte
	for i := range starts[1:] {
		from, to := starts[i][0], starts[i+1][0]
		if bytes.Contains(text[from:to], []byte("keep")) {
			drafts = append(drafts, slices.Concat(text[:from], keyLines.ReplaceAll(text[from:to], nil), text[to:]))
		}
	}
	return choose(text, drafts, "take out the [[keep]] for "+k.Gap, func(p *Policy) {
		if i := slices.IndexFunc(p.Keep, func(other Keep) bool { return reflect.DeepEqual(other, k) }); i >= 0 {
			p.Keep = slices.Delete(p.Keep, i, i+1)
		}
	})
}

// SetFresh returns a policy's text with fresh = true under [task].
func SetFresh(text []byte) ([]byte, error) {
	line := "\n"
	if bytes.Contains(text, []byte("\r\n")) {
		line = "\r\n"
	}
	drafts := [][]byte{
		freshOff.ReplaceAll(text, []byte("${1}true")),
		taskHeading.ReplaceAllFunc(text, func(heading []byte) []byte {
			return slices.Concat(bytes.TrimRight(heading, "\r\n"), []byte(line+"fresh = true"+line))
		}),
		slices.Concat(text, []byte(line+"[task]"+line+"fresh = true"+line)),
	}
	return choose(text, drafts, "set fresh = true under [task]", func(p *Policy) { p.Task.Fresh = true })
}

// choose returns the first draft that means exactly what the text does after an edit.
func choose(text []byte, drafts [][]byte, byHand string, edit func(*Policy)) ([]byte, error) {
	want, err := Parse("policy", text)
	if err != nil {
		return nil, err
	}
	edit(want)
	for _, draft := range drafts {
		if got, err := Parse("policy", draft); err == nil && bytes.Equal(got.Render(), want.Render()) {
			return draft, nil
		}
	}
	return nil, policyError("policy", 0, "it is written in a way that scrub cannot edit", byHand+" by hand, and run `scrub baseline update`")
}
