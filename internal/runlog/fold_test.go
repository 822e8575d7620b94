package runlog

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
)

const (
	startLine = `{"version":1,"start":{"program":"p"}}`
	endLine   = `{"version":1,"end":{"exit":0}}`
	tripLine  = `{"version":1,"tripwires":["/wire"]}`
)

func storedEvents(t *testing.T, lines ...string) eventFile {
	t.Helper()
	ef := eventFile{folder: t.TempDir(), room: 4096}
	if err := os.WriteFile(filepath.Join(ef.folder, state.EventsFile), []byte(strings.Join(lines, "\n")), state.FileMode); err != nil {
		t.Fatal(err)
	}
	return ef
}

func receiptOf(ef eventFile, unsaved []Event, commands int) *audit.Receipt {
	r := &audit.Receipt{Command: audit.BeginCommand}
	foldEvents(r, ef, unsaved).finish(commands)
	return r
}

func expectLacks(t *testing.T, r *audit.Receipt, want ...string) {
	t.Helper()
	if !slices.EqualFunc(r.Incomplete, want, strings.Contains) {
		t.Errorf("it lacks %q, want %q", r.Incomplete, want)
	}
}

func TestEventsOfVersionOneFoldWithoutLoss(t *testing.T) {
	fixture, err := os.ReadFile("../../testdata/formats/events-v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	saved := func(path string, files int, bytes int64) *audit.Outputs {
		return &audit.Outputs{Path: path, Files: files, Bytes: bytes, Scan: "passed"}
	}
	const cutOff = "it reached the time ceiling"
	want := &audit.Receipt{
		Command: audit.BeginCommand, Exit: new(124), CutOff: cutOff, Ceiling: "time", Reread: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		Commands: []audit.Command{{Program: "./set-up"}, {Program: "./agent", Confined: true, Exit: 124, CutOff: cutOff}},
		Orphans:  []string{"server (pid 7)"}, Notes: []string{"a note"}, Outputs: saved("/o", 1, 5),
		Inputs: []audit.Input{{Path: "/srv/in", Digest: "ab", Files: 1}}, Carried: []audit.Carried{{Name: "notes", Saved: 2}},
		Secrets: []audit.Revocation{{Name: "TOKEN", Revoked: true}},
		Evidence: audit.Evidence{
			Tripwires: []string{"/srv/answers"}, Unobserved: []string{"what it read: no tripwire was set"},
			Connections: []audit.Connection{{Destination: "a.example.com:443", Allowed: 2, Wildcard: "*.example.com:443", Sent: 10, Received: 20}},
			Diff:        saved("/d", 1, 2), Collected: saved("/c", 1, 3), Captured: saved("/s", 2, 4),
		},
	}
	if got := receiptOf(storedEvents(t, string(fixture)), nil, 2); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAReceiptSaysWhatItLacksAndKeepsItsTripwire(t *testing.T) {
	const crowd = `{"version":1,"connections":[{"destination":"others","refused":1}]}`
	for lack, lines := range map[string][]string{
		"the end of command 1":         {startLine, tripLine, startLine, endLine},
		"connections of command 1":     {startLine, tripLine, `{"version":1,"end":{"totals":true}}`},
		"1 of its 1 commands are lost": {tripLine},
		"no room for: 1":               {startLine, tripLine, endLine, `{"version":1,"unsaved":true}`},
		"newer format: 2":              {startLine, `{"version":1,"no`, `{"version":2}`, tripLine, endLine},
		"damaged":                      {startLine, `{"version":1,"notes":["` + strings.Repeat("n", longestEvent+8192) + `"]}`, tripLine, endLine},
		"more destinations":            {startLine, tripLine, endLine, crowd},
	} {
		t.Run(lack, func(t *testing.T) {
			r := receiptOf(storedEvents(t, lines...), nil, 1)
			expectLacks(t, r, lack)
			if !slices.Equal(r.Tripwires, []string{"/wire"}) {
				t.Errorf("the tripwires are %q", r.Tripwires)
			}
		})
	}
}

func TestARunningCommandIsNoLack(t *testing.T) {
	r := &audit.Receipt{Command: audit.RunCommand}
	foldEvents(r, storedEvents(t, startLine, `{"version":1,"reached":{"destination":"a:1"}}`), nil).pause()
	expectLacks(t, r)
	if len(r.Connections) != 1 || r.CutOff != "" {
		t.Errorf("got %+v", r)
	}
}

func TestAnEventWithoutRoomIsMissedUntilItComes(t *testing.T) {
	ef := storedEvents(t, startLine, endLine)
	writes := 0
	stop := step.Intercept(func() error {
		writes++
		if writes == 1 {
			return unix.ENOSPC
		}
		return nil
	})
	defer stop()
	unsaved := ef.writeAll([]Event{{Secrets: []audit.Revocation{{Name: "TOKEN"}}}})
	expectLacks(t, receiptOf(ef, nil, 1), "no room for: 1")
	fromMemory := receiptOf(ef, unsaved, 1)
	written := receiptOf(ef, ef.writeAll(unsaved), 1)
	for _, r := range []*audit.Receipt{fromMemory, written} {
		expectLacks(t, r)
		if len(r.Secrets) != 1 {
			t.Errorf("the secrets are %v", r.Secrets)
		}
	}
}

func TestTheLargestReceiptCanBeReadBack(t *testing.T) {
	for _, length := range []int{80, 5000} { // many texts that fit, and few that do not
		text := func(i int) string { return fmt.Sprint(i, strings.Repeat("<", length)) }
		huge := strings.Repeat("<", 1<<20)
		r := &audit.Receipt{Command: audit.BeginCommand, Job: huge, Program: huge, Labels: audit.Labels{Team: huge}}
		f := &folder{Receipt: r}
		last := Event{Outputs: &audit.Outputs{Path: huge, Incomplete: huge}, Evidence: audit.Evidence{Diff: &audit.Outputs{Incomplete: huge}}}
		for i := range 2 * mostListed {
			one := []string{text(i)}
			f.add(Event{Start: &Start{Program: text(i)}, Notes: one, Orphans: one, Secrets: []audit.Revocation{{Why: text(i)}}})
			f.add(Event{End: &End{CutOff: text(i)}, Evidence: audit.Evidence{Unobserved: one, Tripwires: one}})
			for _, why := range []string{"", text(i)} {
				f.add(Event{Evidence: audit.Evidence{Connections: []audit.Connection{{Destination: fmt.Sprint(i), Refused: 1, Why: why}}}})
			}
			last.Inputs = append(last.Inputs, audit.Input{Path: text(i)})
			last.Carried = append(last.Carried, audit.Carried{Name: text(i)})
		}
		last.Tripwires = []string{"/last"}
		f.add(last)
		f.finish(2 * mostListed)
		stored, err := json.Marshal(r)
		if err != nil || len(stored) > state.MaxRecord-1<<20 {
			t.Errorf("it has %d bytes: %v", len(stored), err)
		}
		refused := 0
		for _, c := range r.Connections {
			refused += c.Refused
		}
		if refused != 4*mostListed || !slices.Contains(r.Tripwires, "/last") {
			t.Errorf("it counts %d refusals, and its tripwires end with %.20s", refused, r.Tripwires[len(r.Tripwires)-1])
		}
		lacks := strings.Join(r.Incomplete, "\n")
		for _, list := range []string{"commands", "destinations", "notes", "processes", "secrets", "inputs", "bundles", "labels", "cut short"} {
			if !strings.Contains(lacks, list) {
				t.Errorf("it says nothing of %s in\n%s", list, lacks)
			}
		}
		if tooLong := length > longestText; strings.Contains(lacks, tripwireList) != tooLong {
			t.Errorf("with %d of its tripwires it says\n%s", len(r.Tripwires), lacks)
		}
	}
}

func TestAReceiptWithoutNamesHasNoneOfItsTasks(t *testing.T) {
	saved := func() *audit.Outputs {
		return &audit.Outputs{Path: "/chosen", Incomplete: "1 files were left out, such as chosen"}
	}
	r := &audit.Receipt{
		Program: "chosen", Commands: []audit.Command{{Program: "chosen"}}, Inputs: []audit.Input{{Path: "/chosen"}}, Outputs: saved(),
		Evidence: audit.Evidence{Diff: saved(), Collected: saved(), Captured: saved(), Connections: []audit.Connection{
			{Destination: "chosen.example.com:443", Wildcard: "*.example.com:443", Allowed: 1},
			{Destination: "chosen:1", Unlisted: true, Refused: 1},
			{Destination: "chosen:2", Unlisted: true, Refused: 1},
			{Destination: "listed:443", Allowed: 1},
		}},
	}
	stripNames(r)
	if stored, _ := json.Marshal(r); strings.Contains(string(stored), "chosen") {
		t.Errorf("it is %s", stored)
	}
	want := []audit.Connection{
		{Destination: "*.example.com:443", Wildcard: "*.example.com:443", Allowed: 1},
		{Destination: "listed:443", Allowed: 1},
		{Destination: "unlisted", Unlisted: true, Refused: 2},
	}
	if !slices.Equal(r.Connections, want) || r.Diff.Incomplete == "" {
		t.Errorf("it has %+v, and the diff %+v", r.Connections, r.Diff)
	}
}
