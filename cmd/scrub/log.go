package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/scrub"
)

// logLines is how much of a long list is shown without --all.
const logLines = 20

// runLog prints the records of one enrolment.
type runLog struct {
	m                   *scrub.Machine
	format              report.Format
	all, summary, check bool
	broken              bool // the chain is
	out                 bytes.Buffer
	damage              error // of records that were passed over
}

func logCommand(g *globals) *cobra.Command {
	var l runLog
	var format string
	file := &fileFlag{g: g}
	cmd := &cobra.Command{
		Use:   "log [RUN]",
		Short: "Read past runs",
		Long: `Lists the retained runs, or shows one: its receipt, its findings and its journal.
RUN is a number from the list, or "last": the task or scrub that ended last, unless
one has begun since. A change of the baseline has a line too, with no verdict.
For a CI runner's job, EXIT is its result: succeeded, failed, cancelled or unknown.
--summary totals the residue of all retained runs by kind and path.
Changes nothing, and works while a task runs.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			l.format, err = report.ParseFormat(format)
			if err != nil {
				return err
			}
			options := g.options()
			options.ReadOnly = true
			m, err := scrub.Open(options)
			if err != nil {
				return err
			}
			defer m.Close()
			l.m = m
			if err := l.compose(args); err != nil {
				return err
			}
			if file.given() {
				err = l.save(cmd.Context(), file)
			} else {
				_, err = l.out.WriteTo(cmd.OutOrStdout())
			}
			if err == nil && l.broken {
				return exitCode(exitResidue)
			}
			if err == nil && l.damage != nil {
				return fault.New("no decision rests on a past run; remove its folder, or let it age out", "%w", l.damage)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&l.summary, "summary", false, "total the residue of all retained runs by kind and path")
	cmd.Flags().BoolVar(&l.check, "check", false, "follow the receipts' hash chain, print its head, and exit 1 on an edit or a hole")
	cmd.Flags().BoolVar(&l.all, "all", false, "list everything, the whole journal too")
	cmd.Flags().StringVar(&format, "format", "text", "the `format`: text or json; for one run's findings also sarif, junit or markdown")
	cmd.Flags().Var(file, "output", "write to this `file`")
	return cmd
}

func (l *runLog) save(ctx context.Context, file *fileFlag) error {
	if err := file.write(ctx, outfile.Report, l.out.Bytes()); err != nil {
		return fault.New("name another file with --output", "%w", err)
	}
	return nil
}

func (l *runLog) compose(args []string) error {
	switch {
	case l.check && (len(args) == 1 || l.summary):
		return fault.New("give --check alone", "--check covers all retained runs")
	case l.check:
		intact, err := l.checkChain()
		l.broken = !intact
		return err
	case len(args) == 1 && l.summary:
		return fault.New("give either a run or --summary", "--summary covers all retained runs")
	case len(args) == 1:
		return l.show(args[0])
	case l.format != report.Text && l.format != report.JSON:
		return fault.New("use text or json, or name a run", "only one run's findings can be written as %s", l.format)
	}
	var receipts []*audit.Receipt
	receipts, l.damage = l.m.Receipts()
	for i, r := range receipts {
		receipts[i] = runlog.ForReading(r)
	}
	changes := l.m.Changes()
	switch {
	case l.summary:
		return l.total(runlog.Summarise(receipts, func(run string) ([]audit.Finding, bool) {
			if r := l.report(run); r != nil {
				return r.Findings, true
			}
			return nil, false
		}))
	case l.format == report.JSON:
		return writeIndented(&l.out, struct {
			Schema  int                    `json:"schema"`
			Runs    []*audit.Receipt       `json:"runs"`
			Changes []audit.BaselineChange `json:"baseline_changes,omitempty"`
		}{audit.Schema, append([]*audit.Receipt{}, receipts...), changes})
	case len(receipts)+len(changes) == 0:
		fmt.Fprintln(&l.out, "No runs yet. `scrub run`, `scrub begin` and `scrub --verify` each record one.")
		return nil
	}
	return l.list(receipts, changes)
}

// list shows each change of the baseline before the first run that started after it.
func (l *runLog) list(receipts []*audit.Receipt, changes []audit.BaselineChange) error {
	table := tabwriter.NewWriter(&l.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RUN\tSTARTED\tBY\tTOOK\tEXIT\tVERDICT\tRESIDUE\tLABELS")
	act := func(run string, at time.Time, by, what string) {
		fmt.Fprintf(table, "%s\t%s\t%s\t-\t-\t-\t-\t%s\n", run, at.Local().Format(time.DateTime), escape.Text(by), escape.Text(what))
	}
	changesUntil := func(reached func(time.Time) bool) {
		for ; len(changes) > 0 && reached(changes[0].At); changes = changes[1:] {
			act("-", changes[0].At, changes[0].Command, changes[0].What)
		}
	}
	for _, r := range receipts {
		changesUntil(r.Started.After)
		if r.Act != "" {
			act(r.Run, r.Started, r.Command, r.Act)
			continue
		}
		took, exit, residue := "-", "-", 0
		if !r.Ended.IsZero() {
			took = r.Ended.Sub(r.Started).Round(100 * time.Millisecond).String()
		}
		if result := runlog.JobResult(r); result != "" {
			exit = escape.Text(string(result))
		} else if r.Exit != nil {
			exit = strconv.Itoa(*r.Exit)
		}
		for _, count := range r.Residue {
			residue += count
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\n", r.Run, r.Started.Local().Format(time.DateTime), escape.Text(r.Command),
			took, exit, escape.Text(cmp.Or(r.Verdict, "open")), residue, escape.Text(cmp.Or(labelText(r), "-")))
	}
	changesUntil(func(time.Time) bool { return true })
	return table.Flush()
}

// report returns nil for a run that has none, or a damaged one.
func (l *runLog) report(run string) *audit.Report {
	r, err := l.m.Report(run)
	l.damage = errors.Join(l.damage, err)
	return r
}

func (l *runLog) journal(run string, read func(io.Reader) error) {
	l.damage = errors.Join(l.damage, l.m.Journal(run, read))
}

func (l *runLog) total(s runlog.Summary) error {
	if l.format == report.JSON {
		return writeIndented(&l.out, struct {
			Schema int `json:"schema"`
			runlog.Summary
		}{audit.Schema, s})
	}
	fmt.Fprintf(&l.out, "Runs: %d (%s)\n", s.Runs, escape.Text(cmp.Or(pairText(s.Verdicts), "none has ended")))
	for _, kind := range s.Kinds {
		fmt.Fprintf(&l.out, "\n%s: %d found, in %d of %d runs\n", kind.Kind, kind.Findings, kind.Runs, s.Runs)
		listSome(l, kind.Paths, func(p runlog.PathTotal) string {
			size := ""
			if p.Bytes > 0 {
				size = report.Size(p.Bytes)
			}
			return fmt.Sprintf("%4dx %10s  %s", p.Runs, size, escape.Text(p.Name))
		})
	}
	if s.Nameless > 0 {
		fmt.Fprintf(&l.out, "\nNames were not retained for %d of the runs, which count only by kind.\n", s.Nameless)
	}
	return nil
}

func listSome[T any](l *runLog, items []T, line func(T) string) {
	for i, item := range items {
		if i == logLines && !l.all {
			fmt.Fprintf(&l.out, "  and %d more; --all lists them\n", len(items)-i)
			return
		}
		fmt.Fprintln(&l.out, "  "+line(item))
	}
}

func labelText(r *audit.Receipt) string {
	labels := r.Labels.All()
	if r.Job != "" {
		labels["job"] = r.Job
	}
	return pairText(labels)
}

func pairText[V int | string](pairs map[string]V) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		parts = append(parts, fmt.Sprint(key, " ", pairs[key]))
	}
	return strings.Join(parts, ", ")
}

func writeIndented[T any](w io.Writer, value T) error { return escape.JSON(w, value, "  ") }
