package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/rules"
)

// output is where and how a command reports.
type output struct {
	format  report.Format
	file    fileFlag
	options report.Options
}

// checked is a flag whose value is refused while flags are parsed, which is
// before anything is wiped.
type checked struct {
	text string
	set  func(string) error
}

func (c *checked) String() string        { return c.text }
func (c *checked) Type() string          { return "string" }
func (c *checked) Set(text string) error { c.text = text; return c.set(text) }

func plainOutput(g *globals) *output {
	return &output{format: report.Text, file: fileFlag{g: g}, options: report.Options{Version: version}}
}

// addOutput adds the flags of a command whose exit code is its report's.
func addOutput(cmd *cobra.Command, g *globals) *output {
	out := addGateOutput(cmd, g)
	cmd.Flags().Var(&checked{set: func(name string) error {
		out.options.FailOn = rules.Severity(name)
		if out.options.FailOn.Rank() == 0 {
			return errors.New("use low, medium, high or critical")
		}
		return nil
	}}, "fail-on", "exit 1 only for residue of this `severity` or worse: low, medium, high or critical")
	return out
}

// addGateOutput is addOutput for a gate, which no flag can lower.
func addGateOutput(cmd *cobra.Command, g *globals) *output {
	out := plainOutput(g)
	flags := cmd.Flags()
	flags.Var(&checked{"text", func(name string) (err error) {
		out.format, err = report.ParseFormat(name)
		if err != nil {
			return errors.New("use text, json, sarif, junit or markdown")
		}
		return nil
	}}, "format", "the report's `format`: text, json, sarif, junit or markdown")
	flags.Var(&out.file, "output", "write the report to this `file`, and the text to standard output")
	flags.BoolVar(&out.options.All, "all", false, "list every finding, not only the first few of each kind")
	return out
}

func (*output) asked(cmd *cobra.Command) bool {
	return slices.ContainsFunc([]string{"format", "output", "fail-on", "all"}, cmd.Flags().Changed)
}

// emit prints the report, and returns its exit code as an error.
func (out *output) emit(ctx context.Context, r *audit.Report) error {
	format, options := out.format, out.options
	if out.file.given() {
		if err := out.writeFile(ctx, r); err != nil {
			return fault.New("name another file with --output", "the verdict is %s, but the report was not written: %w", r.Verdict(), err)
		}
		format = report.Text
	}
	options.Colour = colourful(os.Stdout)
	if err := report.Write(os.Stdout, r, format, options); err != nil {
		return err
	}
	if format == report.Text && os.Getenv("GITHUB_ACTIONS") == "true" {
		if err := out.tellGitHub(ctx, r); err != nil {
			return err
		}
	}
	if code := report.ExitCode(r, options.FailOn); code != exitClean {
		return exitCode(code)
	}
	return nil
}

func (out *output) writeFile(ctx context.Context, r *audit.Report) error {
	var content bytes.Buffer
	if err := report.Write(&content, r, out.format, out.options); err != nil {
		return err
	}
	return out.file.write(ctx, outfile.Report, content.Bytes())
}

// tellGitHub adds annotations and a step summary. The summary's path comes from
// the job, so it is not written on another user's behalf.
func (out *output) tellGitHub(ctx context.Context, r *audit.Report) error {
	if err := report.Annotations(os.Stdout, r, out.options); err != nil {
		return err
	}
	summary, err := outfile.Name(os.Getenv("GITHUB_STEP_SUMMARY"))
	if err != nil || os.Getenv("SUDO_UID") != "" {
		return nil //nolint:nilerr // the wipe may have taken its folder; the log has the report
	}
	var markdown bytes.Buffer
	if err := report.Write(&markdown, r, report.Markdown, out.options); err != nil {
		return err
	}
	_ = summary.Append(ctx, outfile.TasksOf(out.file.g.internal()), markdown.Bytes()) // likewise
	return nil
}

func colourful(f *os.File) bool {
	return term.IsTerminal(f.Fd()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// ownOutput spares the empty files to which the caller has just redirected
// scrub's output. They can hold nothing of a task's, and the next scrub takes them.
func ownOutput() (keeps []rules.Keep) {
	for fd := 1; fd <= 2; fd++ {
		path, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
		if err == nil && isEmptyFile(fd) {
			keeps = append(keeps, rules.Keep{Path: pattern.Quote(path), Why: "this report is being written to it"})
		}
	}
	return keeps
}

// isEmptyFile is false for a file that has another name.
func isEmptyFile(fd int) bool {
	var s unix.Stat_t
	if err := unix.Fstat(fd, &s); err != nil {
		return false
	}
	return s.Mode&unix.S_IFMT == unix.S_IFREG && s.Size == 0 && s.Nlink == 1
}
