package outfile

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMetricsReplaceALinkAndLeaveNothingElse(t *testing.T) {
	dir := t.TempDir()
	name := filepath.Join(dir, "scrub.prom")
	must(t, os.Symlink(filepath.Join(dir, "victim"), name))
	defer unix.Umask(unix.Umask(0o077))
	must(t, WriteMetrics(nil, name, []byte("text")))
	entries, _ := os.ReadDir(dir)
	text, _ := os.ReadFile(name)
	info, err := os.Lstat(name)
	must(t, err)
	if info.Mode() != 0o644 || len(entries) != 1 || string(text) != "text" {
		t.Errorf("got %v, %v, %q", info.Mode(), entries, text)
	}
	if err := WriteMetrics(nil, filepath.Join(dir, "absent", "a.prom"), nil); fault.Cure(err) == "" {
		t.Errorf("got %v, want an error with a cure", err)
	}
}

func TestWithoutABaselineOnlyALastLinkIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	defer unix.Umask(unix.Umask(0o027))
	must(t, os.MkdirAll("real/deep", 0o700))
	must(t, errors.Join(os.Symlink("real/deep", "down"), os.Symlink("down/..", "up"), os.Symlink("real/report", "last")))
	write := func(path string) error {
		f, err := Name(path)
		must(t, err)
		return f.Write(t.Context(), nil, Report, []byte(path))
	}
	must(t, write("up/report"))
	if err := write("last"); err == nil {
		t.Error("the link was followed or replaced")
	}
	text, _ := os.ReadFile("real/report")
	info, err := os.Stat("real/report")
	must(t, err)
	if string(text) != "up/report" || info.Mode() != 0o640 {
		t.Errorf("it has %q, and the mode %v", text, info.Mode())
	}
}

func TestAStreamLeavesAStalledReaderAndLosesNothingForOneThatResumes(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	defer writer.Close()
	s := NewStream(func() (*os.File, error) { return writer, nil })
	want := append(make([]byte, 2<<20), "last"...)
	s.Send(want[:1<<20])
	s.Send(want[1<<20:])
	over, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.Flush(over); !errors.Is(err, ErrStalled) {
		t.Errorf("got %v", err)
	}
	got := make([]byte, len(want))
	_, err = io.ReadFull(reader, got)
	must(t, errors.Join(err, s.Flush(over)))
	if !bytes.Equal(got, want) {
		t.Error("the reader got other bytes")
	}
}
