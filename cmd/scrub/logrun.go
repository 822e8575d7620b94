package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/watch"
)

// pastRun is all that is retained of one run.
type pastRun struct {
	Schema      int            `json:"schema"`
	Receipt     *audit.Receipt `json:"receipt"`
	Report      *audit.Report  `json:"report"` // nil while it is open, or if names were dropped
	CameAndWent []watch.Event  `json:"came_and_went"`
	Journal     []watch.Event  `json:"journal"`
}

func (l *runLog) show(name string) error {
	receipt, err := l.m.Receipt(name)
	if err != nil {
		return err
	}
	run := receipt.Run
	p := pastRun{Schema: audit.Schema, Receipt: runlog.ForReading(receipt), Report: l.report(run), CameAndWent: []watch.Event{}, Journal: []watch.Event{}}
	l.journal(run, func(journal io.Reader) error {
		return watch.Read(journal, func(e watch.Event) { p.Journal = append(p.Journal, e) })
	})
	l.journal(run, func(journal io.Reader) error {
		events, _, err := watch.Explain(journal, nil)
		p.CameAndWent = append(p.CameAndWent, events...)
		return err
	})
	options := report.Options{All: l.all, Version: p.Receipt.Versions["scrub"]}
	switch {
	case l.format == report.JSON:
		return writeIndented(&l.out, p)
	case l.format != report.Text && p.Report == nil:
		return fault.New("use --format text or json for its receipt", "run %s has no findings on record", run)
	case l.format != report.Text:
		return report.Write(&l.out, p.Report, l.format, options)
	}
	for _, row := range slices.Concat(receiptRows(p.Receipt), p.warmRows()) {
		if row[1] != "" {
			fmt.Fprintf(&l.out, "%-9s %s\n", row[0], escape.Text(row[1]))
		}
	}
	if p.Report != nil {
		fmt.Fprintln(&l.out)
		err = report.Write(&l.out, p.Report, report.Text, options)
	}
	l.events("Came and went", l.notableFirst(p.CameAndWent))
	l.events("Journal", l.notableFirst(p.Journal))
	return err
}

// warmRows says what no report does.
func (p pastRun) warmRows() (rows [][2]string) {
	warm := p.Receipt.Warm
	if warm == nil || p.Report != nil && p.Report.Warm != nil {
		return nil
	}
	for _, line := range append([]string{report.WarmLine(warm)}, report.WarmOutcome(warm)...) {
		rows = append(rows, [2]string{"warm", line})
	}
	return rows
}

// notableFirst orders a list that will be cut short. With --all it stays in order of time.
func (l *runLog) notableFirst(events []watch.Event) []watch.Event {
	if l.all {
		return events
	}
	rank := func(e watch.Event) int {
		switch {
		case e.Op == watch.Trip, e.Op == watch.Refuse, e.Op == watch.Gap:
			return 0
		case strings.Contains(e.Path, "/.git/") && !strings.Contains(e.Path, "/.git/hooks/") && !strings.HasSuffix(e.Path, "/.git/config"):
			return 2
		}
		return 1
	}
	return slices.SortedStableFunc(slices.Values(events), func(a, b watch.Event) int { return rank(a) - rank(b) })
}

func (l *runLog) events(title string, events []watch.Event) {
	if len(events) > 0 {
		fmt.Fprintf(&l.out, "\n%s (%d)\n", title, len(events))
		listSome(l, events, watch.Event.String)
	}
}

// receiptRows gives a receipt as headings and unescaped values, some empty.
func receiptRows(r *audit.Receipt) [][2]string {
	rows := [][2]string{
		{"run", fmt.Sprintf("%s, by %s at %s", r.Run, r.Command, r.Started.Local().Format(time.DateTime))},
		{"machine", machineText(r.Machine)}, {"did", r.Act}, {"labels", labelText(r)}, {"program", r.Program},
	}
	add := func(heading, format string, args ...any) {
		rows = append(rows, [2]string{heading, fmt.Sprintf(format, args...)})
	}
	if r.Act != "" {
		return append(rows, [][2]string{{"baseline", r.Baseline}, {"policy", r.Policy}, {"versions", pairText(r.Versions)}}...)
	}
	if r.Confined {
		add("confined", "yes")
	}
	if r.As != "" {
		add("as", "%s", r.As)
	}
	switch {
	case r.Fresh && r.Reread.IsZero():
		add("fresh", "yes")
	case r.Fresh:
		add("fresh", "yes; the baseline was last read at %s", r.Reread.Local().Format(time.DateTime))
	}
	for _, c := range r.Commands {
		add("command", "%s: exit %d", cmp.Or(c.Program, "not retained"), c.Exit)
	}
	for _, wire := range r.Tripwires {
		add("tripwire", "%s was opened", wire)
	}
	for _, c := range r.Connections {
		add("host", "%s", report.Connection(c))
	}
	for _, b := range r.Brokered {
		add("broker", "%s", brokerText(b))
	}
	for _, name := range r.Leaked {
		add("leaked", "the value of %s", name)
	}
	for _, what := range r.Unobserved {
		add("unseen", "%s", what)
	}
	result := runlog.JobResult(r)
	rows = append(rows, [2]string{"result", string(result)})
	switch {
	case r.Exit == nil:
	case result == "":
		add("exit", "%d", *r.Exit)
	case *r.Exit != 0:
		add("runner", "exit %d", *r.Exit)
	}
	for _, lack := range r.Incomplete {
		rows = append(rows, [2]string{"incomplete", lack})
	}
	rows = append(rows, [][2]string{{"cut off", r.CutOff}, {"ceiling", r.Ceiling}, {"baseline", r.Baseline}, {"policy", r.Policy}}...)
	for _, input := range r.Inputs {
		add("input", "%s %s (files: %d)", input.Digest, input.Path, input.Files)
	}
	for _, saved := range savedFiles(r) {
		add(saved.name, "%s", outputsText(r.Run, saved.Outputs))
	}
	for _, line := range snapshotLines(r) {
		add("snapshot", "%s", line)
	}
	for _, c := range r.Carried {
		add("bundle", "%s: restored %s, saved %s %s", c.Name, versionText(c.Restored), versionText(c.Saved), c.Digest)
	}
	for _, secret := range r.Secrets {
		if secret.Revoked {
			add("secret", "%s was revoked", secret.Name)
		} else {
			add("secret", "%s is still live: %s", secret.Name, secret.Why)
		}
	}
	for _, gap := range r.Gaps {
		add("gap", "%s: %s", gap.Name, gap.Why)
	}
	for _, keep := range r.Keeps {
		add("keep", "%s: %s", keep.Name, keep.Why)
	}
	rows = append(rows, [][2]string{
		{"residue", pairText(r.Residue)}, {"checks", pairText(r.Checks)},
		{"verdict", cmp.Or(r.Verdict, "none yet: the task is open")}, {"versions", pairText(r.Versions)},
	}...)
	if r.NamesDropped {
		add("names", "sealed, with the journal and the outputs, since the next task could read scrub's state")
	}
	return rows
}

func machineText(m audit.Machine) string {
	var parts []string
	for _, part := range [][2]string{{"host", m.Host}, {"id", m.ID}, {"boot", m.Boot}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	return strings.Join(parts, ", ")
}

func brokerText(b audit.Broker) string {
	text := fmt.Sprintf("%s for %s (calls: %d, failed: %d, refused: %d)", b.Secret, b.URL, b.Calls, b.Failed, b.Refused)
	return strings.TrimSuffix(text+"; "+b.Why, "; ")
}

func versionText(revision int) string {
	if revision == 0 {
		return "nothing"
	}
	return fmt.Sprint("version ", revision)
}

func outputsText(run string, out *audit.Outputs) string {
	text := fmt.Sprintf("%s (files: %d, %s, secrets: %d)", cmp.Or(out.Path, "sealed; `scrub undo "+run+" --to DIR` copies them"), out.Files, report.Size(out.Bytes), out.Secrets)
	if out.Incomplete != "" {
		text += "; incomplete: " + out.Incomplete
	}
	return text
}
