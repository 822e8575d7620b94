package main

import (
	"bytes"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/scrub"
)

// fileFlag names a file that will be written.
type fileFlag struct {
	g    *globals
	text string
	file *outfile.File // nil until the flag is given
}

func (f *fileFlag) String() string { return f.text }
func (*fileFlag) Type() string     { return "string" }

func (f *fileFlag) Set(path string) (err error) {
	if path == "-" {
		path = "/dev/stdout"
	}
	f.text = path
	f.file, err = outfile.Name(path)
	if err != nil {
		return err
	}
	for _, other := range f.g.files {
		if other != f && other.file.Overwrites(f.file) {
			return errors.New("another flag names that file, and one would overwrite the other")
		}
	}
	f.g.files = append(f.g.files, f)
	return nil
}

func (f *fileFlag) given() bool { return f.file != nil }

func (f *fileFlag) write(ctx context.Context, kind outfile.Kind, content []byte) error {
	if !f.given() {
		return nil
	}
	return f.file.Write(ctx, outfile.TasksOf(f.g.internal()), kind, content)
}

// evidenceFiles are where a harness wants a task's receipt and patch.
type evidenceFiles struct{ receipt, diff fileFlag }

func addEvidenceFlags(cmd *cobra.Command, g *globals, collect *[]string) *evidenceFiles {
	files, flags := &evidenceFiles{fileFlag{g: g}, fileFlag{g: g}}, cmd.Flags()
	flags.Var(&files.receipt, "receipt", "write the receipt to this `file`, as JSON, whatever happens")
	flags.Var(&files.diff, "diff", "write what changed in the workspace to this `file`, as a patch for git apply")
	flags.StringArrayVar(collect, "collect", nil, "save the files that match this `glob` with the run")
	return files
}

// write leaves no earlier run's patch in place of one that was not made. The receipt comes
// last, to tell of a patch that could not be written.
func (files *evidenceFiles) write(ctx context.Context, result scrub.RunResult, failure error) error {
	err := files.diff.write(ctx, outfile.Evidence, result.Patch)
	if files.receipt.given() {
		var receipt bytes.Buffer
		unencoded := result.WriteReceipt(&receipt, errors.Join(failure, err))
		err = errors.Join(err, unencoded, files.receipt.write(ctx, outfile.Evidence, receipt.Bytes()))
	}
	if err != nil {
		return fault.New("name a file outside the roots, on a disk that has room", "%w", err)
	}
	return nil
}
