package watch

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/redact"
)

func fixture(t testing.TB) string {
	data, err := os.ReadFile("../testdata/formats/journal-v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestAJournalOfVersionOneExplainsFindings(t *testing.T) {
	for _, text := range []string{fixture(t), "\ufeff" + strings.ReplaceAll(fixture(t), "\n", "\r\n")} {
		file := func(name string, change audit.Change) audit.Finding {
			return audit.Finding{Surface: audit.File, Name: name, Change: change}
		}
		findings := []audit.Finding{
			file("/w/out", audit.Added), file("/w/out/kept", audit.Added), file("/w/out/unseen", audit.Added),
			file("/w/\xff", audit.Modified), file("/w/mode", audit.Modified), file("/w/old/below", audit.Deleted),
			file("/w/unknown", audit.Added), {Surface: audit.Mount, Name: "/w/out"},
		}
		went, gaps, err := Explain(strings.NewReader(text), findings)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, f := range findings {
			got = append(got, fmt.Sprint(f.At.Second(), " ", f.By))
		}
		want := []string{"5 /usr/bin/mv (pid 8)", "3 /usr/bin/git (pid 7)", "5 /usr/bin/mv (pid 8)", "7 /usr/bin/bash (pid 10)", "8 ", "11 pid 11", "0 ", "0 "}
		if !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
		if len(went) != 1 || went[0].Path != "/w/tmp/token" || len(gaps) != 1 || gaps[0].Path != "/w/share" {
			t.Errorf("came and went: %v; gaps: %v", went, gaps)
		}
	}
}

func TestAJournalThatWasCutOffHasAGap(t *testing.T) {
	text := fixture(t)
	_, gaps, err := Explain(strings.NewReader(text[:len(text)-9]), nil)
	if err != nil || len(gaps) != 2 || !strings.Contains(gaps[1].Why, "no end") {
		t.Errorf("%v, %v", gaps, err)
	}
}

func TestABadJournalIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2,"op":7}`:       "version 2",
		fixture(t) + "{":             "line 15",
		"{}":                         "damaged",
		strings.Repeat("x", maxLine): "256 KiB",
	} {
		if err := Read(strings.NewReader(text+"\n"), func(Event) {}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzJournal(f *testing.F) {
	f.Add(fixture(f))
	f.Add(`{"op":"rename","from":"/a","path":"/a/b"}` + "\n" + `{"op":"rename","from":"/a/b","path":"/a"}` + "\n" + `{"op":"delete","path":"/a"}` + "\n")
	f.Add("/w/\xff\n\x1b[2J")
	f.Fuzz(func(t *testing.T, text string) {
		_, _, explained := Explain(strings.NewReader(text), []audit.Finding{{Surface: audit.File, Name: "/a/b"}})
		read := Read(strings.NewReader(text), func(e Event) {
			if strings.ContainsAny(e.String(), "\n\r\x1b") {
				t.Errorf("%q is not safe to print", e.String())
			}
		})
		if (explained == nil) != (read == nil) {
			t.Errorf("Explain says %v, and Read %v", explained, read)
		}

		// Any bytes are a name that comes back the same, but for its tokens.
		name := text[:min(len(text), 4096)]
		var stored bytes.Buffer
		j := newJournal(Options{Journal: &stored})
		j.begin(Fsnotify)
		j.record(Event{Time: time.Now(), Op: Rename, Path: name, From: name})
		j.flush()
		var got []Event
		if err := Read(&stored, func(e Event) { got = append(got, e) }); err != nil || len(got) != 1 || got[0].Path != redact.Name(name) || got[0].From != got[0].Path {
			t.Errorf("%q came back as %+v, %v", name, got, err)
		}
	})
}
