package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/rules"
)

// output is where and how a command reports.
type output struct {
	format  report.Format
	file    string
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

// fileFlag names a file that will be written.
func fileFlag(file *string) *checked {
	return &checked{set: func(path string) (err error) {
		if path == "" { // most likely an unset variable
			return errors.New("name a file")
		}
		if *file, err = filepath.Abs(path); err != nil {
			return err
		}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return errors.New("it is a folder")
		}
		if err := unix.Access(filepath.Dir(*file), unix.W_OK); err != nil && unix.Access(path, unix.W_OK) != nil {
			return fmt.Errorf("cannot write in %s: %w", filepath.Dir(*file), err)
		}
		return nil
	}}
}

func addOutput(cmd *cobra.Command) *output {
	out := &output{format: report.Text, options: report.Options{Version: version}}
	flags := cmd.Flags()
	flags.Var(&checked{"text", func(name string) (err error) {
		if out.format, err = report.ParseFormat(name); err != nil {
			return errors.New("use text, json, sarif, junit or markdown")
		}
		return nil
	}}, "format", "the report's `format`: text, json, sarif, junit or markdown")
	flags.Var(fileFlag(&out.file), "output", "write the report to this `file`, and the text to standard output")
	flags.Var(&checked{set: func(name string) error {
		if out.options.FailOn = rules.Severity(name); out.options.FailOn.Rank() == 0 {
			return errors.New("use low, medium, high or critical")
		}
		return nil
	}}, "fail-on", "exit 1 only for residue of this `severity` or worse: low, medium, high or critical")
	flags.BoolVar(&out.options.All, "all", false, "list every finding, not only the first few of each kind")
	return out
}

func (*output) asked(cmd *cobra.Command) bool {
	return slices.ContainsFunc([]string{"format", "output", "fail-on", "all"}, cmd.Flags().Changed)
}

// emit prints the report, and returns its exit code as an error.
func (out *output) emit(r *audit.Report) error {
	format, options := out.format, out.options
	if out.file != "" {
		if err := out.writeFile(r); err != nil {
			return fault.New("name another file with --output", "the verdict is %s, but the report was not written: %w", r.Verdict(), err)
		}
		format = report.Text
	}
	options.Colour = colourful(os.Stdout)
	if err := report.Write(os.Stdout, r, format, options); err != nil {
		return err
	}
	if format == report.Text && os.Getenv("GITHUB_ACTIONS") == "true" {
		if err := tellGitHub(r, out.options); err != nil {
			return err
		}
	}
	if code := report.ExitCode(r, options.FailOn); code != exitClean {
		return exitCode(code)
	}
	return nil
}

func (out *output) writeFile(r *audit.Report) error {
	return fill(out.file, func(w io.Writer) error { return report.Write(w, r, out.format, out.options) })
}

// openOutput does not follow a link, which a task may have left under the name.
func openOutput(path string, flags int) (*os.File, error) {
	if filepath.Dir(path) != "/dev" && filepath.Dir(path) != "/dev/fd" {
		flags |= unix.O_NOFOLLOW
	}
	return os.OpenFile(path, flags|os.O_WRONLY, 0o644)
}

// tellGitHub adds annotations and a step summary. The summary's path comes from
// the job, so it is not written on another user's behalf.
func tellGitHub(r *audit.Report, options report.Options) error {
	if err := report.Annotations(os.Stdout, r, options); err != nil {
		return err
	}
	path := os.Getenv("GITHUB_STEP_SUMMARY")
	if path == "" || os.Getenv("SUDO_UID") != "" {
		return nil
	}
	f, err := openOutput(path, os.O_APPEND)
	if err != nil {
		return nil //nolint:nilerr // the wipe may have taken it; the log has the report
	}
	return errors.Join(report.Write(f, r, report.Markdown, options), f.Close())
}

func colourful(f *os.File) bool {
	return term.IsTerminal(f.Fd()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// ownOutput spares the empty files to which the caller has just redirected
// scrub's output. They can hold nothing of a task's, and the next scrub takes them.
func ownOutput() (keeps []rules.Keep) {
	for fd := 1; fd <= 2; fd++ {
		var s unix.Stat_t
		path, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
		if err == nil && unix.Fstat(fd, &s) == nil && s.Mode&unix.S_IFMT == unix.S_IFREG && s.Size == 0 && s.Nlink == 1 {
			keeps = append(keeps, rules.Keep{Path: pattern.Quote(path), Why: "this report is being written to it"})
		}
	}
	return keeps
}
