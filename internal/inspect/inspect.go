// Package inspect shows an operator what a finding is, and names it for a policy.
package inspect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// What an inspection reads and returns at most. More is masked than is shown,
// so a secret that crosses the end of what is shown is still recognised.
const (
	inspectRead    = 256 << 10
	inspectShown   = 64 << 10
	inspectMargin  = 32 << 10 // longer than a private key
	inspectLine    = 2000
	inspectEntries = 200
)

// Inspection is a look at a file or a process; scrub.Inspection explains it.
type Inspection struct {
	Summary string
	Lines   []string
	Diff    bool
}

// Finding looks at one. recorded returns the start of a file as the baseline has
// it, and is nil without a baseline.
func Finding(ctx context.Context, f audit.Finding, scan rules.Scan, recorded func(path string, limit int64) ([]byte, error)) (*Inspection, error) {
	if recorded == nil {
		recorded = func(string, int64) ([]byte, error) { return nil, fs.ErrNotExist }
	}
	return inspector{finding: f, recorded: recorded}.inspect(ctx, scan)
}

type inspector struct {
	finding  audit.Finding
	recorded func(path string, limit int64) ([]byte, error)
	mask     redact.Masker
}

func (look inspector) inspect(ctx context.Context, scan rules.Scan) (_ *Inspection, err error) {
	f := look.finding
	look.mask, err = redact.New(scan, f.Surface == audit.File && storesCredentials(f.Kind, f.Rule))
	if err != nil {
		return nil, err
	}
	switch {
	case f.Surface == audit.Process:
		return look.process()
	case !namesPath(f):
		return &Inspection{Summary: "it is not a single file or folder"}, nil
	case f.Change == audit.Deleted:
		return look.deleted()
	}
	return look.entry(ctx)
}

// storesCredentials errs towards yes: a file that was judged to hold no secret may hold one
// that was accepted, or that no rule knows.
func storesCredentials(kind rules.Kind, rule string) bool {
	return kind == rules.Credential || rules.SometimesCredential(rule)
}

func (look inspector) process() (*Inspection, error) {
	program, args, err := commandOf(look.finding)
	if err != nil {
		return nil, err
	}
	words := append([]string{look.mask.Path(program)}, look.mask.Arguments(args)...)
	return &Inspection{Summary: "command", Lines: inspectionLines(strings.Join(words[:min(len(words), inspectEntries)], " "))}, nil
}

func (look inspector) entry(ctx context.Context) (*Inspection, error) {
	var stat tree.Stat
	var target string
	var linkErr error
	err := tree.Walk(ctx, look.finding.Name, func(e *tree.Entry) bool {
		stat = e.Stat
		if stat.IsLink() {
			target, linkErr = e.Readlink()
		}
		return false
	}, func(_ string, err error) { linkErr = err })
	switch err = errors.Join(err, linkErr); {
	case errors.Is(err, fs.ErrNotExist):
		return &Inspection{Summary: "it has gone since the audit"}, nil
	case err != nil:
		return nil, err
	case stat.IsLink():
		return &Inspection{Summary: "a link to " + look.mask.Path(target)}, nil
	case stat.IsDir():
		return look.folder(ctx)
	case !stat.IsRegular():
		return &Inspection{Summary: specialFile(stat.Mode)}, nil
	}
	return look.file()
}

// namesPath is false of other surfaces, and of a package's files taken together.
func namesPath(f audit.Finding) bool {
	return f.Surface == audit.File && strings.HasPrefix(f.Name, "/")
}

func specialFile(mode uint32) string {
	switch mode & unix.S_IFMT {
	case unix.S_IFIFO:
		return "a named pipe"
	case unix.S_IFSOCK:
		return "a socket"
	}
	return "a device"
}

func (look inspector) deleted() (*Inspection, error) {
	was, err := look.recorded(look.finding.Name, inspectRead)
	if errors.Is(err, fs.ErrNotExist) {
		return &Inspection{Summary: "the baseline has a folder, a link or no stored copy here"}, nil
	}
	if err != nil {
		return nil, err
	}
	look.mask = look.mask.For(look.finding.Name, was)
	return look.preview("as in the baseline", was), nil
}

func (look inspector) file() (*Inspection, error) {
	file, err := tree.OpenFile(look.finding.Name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	now, err := io.ReadAll(io.LimitReader(file, inspectRead))
	if err != nil {
		return nil, err
	}
	look.mask = look.mask.For(look.finding.Name, now)
	if look.finding.Change != audit.Modified {
		return look.preview("preview", now), nil
	}
	switch was, err := look.recorded(look.finding.Name, inspectRead); {
	case errors.Is(err, fs.ErrNotExist):
		return look.preview("preview; the baseline has no copy", now), nil
	case err != nil:
		return nil, err
	default:
		look.mask = look.mask.For(look.finding.Name, was)
		return look.diff(was, now), nil
	}
}

func (look inspector) preview(summary string, data []byte) *Inspection {
	if len(data) == 0 {
		return &Inspection{Summary: "an empty file"}
	}
	if sort := binarySort(data); sort != "" {
		return &Inspection{Summary: sort}
	}
	text, cut := look.shown(data)
	return &Inspection{Summary: summary + look.caveats(cut), Lines: inspectionLines(text)}
}

// diff masks both sides first: a hunk may hold too little of a secret for it to
// be recognised.
func (look inspector) diff(was, now []byte) *Inspection {
	if bytes.Equal(was, now) && len(now) < inspectRead {
		return look.preview("the same content as the baseline", now)
	}
	if sort := binarySort(now); sort != "" {
		return &Inspection{Summary: sort}
	}
	if binarySort(was) != "" {
		return look.preview("preview; the baseline's copy is binary", now)
	}
	before, cutBefore := look.shown(was)
	after, cutAfter := look.shown(now)
	caveats := look.caveats(cutBefore || cutAfter)
	unified, err := udiff.ToUnified("baseline", "now", before, udiff.Lines(before, after), 1) // little context: the pane is small
	if err != nil {
		return look.preview("preview", now)
	}
	lines := inspectionLines(unified)
	if len(lines) < 2 {
		return &Inspection{Summary: "no difference outside what is masked" + caveats}
	}
	return &Inspection{Summary: "diff from the baseline" + caveats, Lines: lines[2:], Diff: true}
}

// shown returns the masked start of a text, and whether there is more.
func (look inspector) shown(data []byte) (text string, cut bool) {
	cut = len(data) >= inspectRead
	masked := look.mask.Text(data)
	if cut { // masking can shrink the text, and so show a secret that the read cut in two
		masked = masked[:max(len(masked)-inspectMargin, 0)]
	}
	if len(masked) > inspectShown {
		masked, cut = masked[:inspectShown], true
	}
	return string(masked), cut
}

func (look inspector) caveats(cut bool) string {
	text := ""
	if look.mask.HidesValues() {
		text += ", values masked"
	}
	if cut {
		text += ", the start only"
	}
	return text
}

// inspectionLines splits text at line ends, and also breaks up very long lines.
func inspectionLines(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		for len(line) > inspectLine {
			end := inspectLine
			for end > inspectLine-utf8.UTFMax && !utf8.RuneStart(line[end]) {
				end--
			}
			lines, line = append(lines, line[:end]), "…"+line[end:]
		}
		lines = append(lines, line)
	}
	return lines
}

// binarySort says what binary data is, or returns "" for text.
func binarySort(data []byte) string {
	for _, known := range [][2]string{
		{"\x7fELF", "an ELF program or library"}, {"\x1f\x8b", "gzip data"}, {"PK\x03\x04", "a zip archive"},
		{"\xfd7zXZ", "xz data"}, {"\x28\xb5\x2f\xfd", "zstd data"}, {"SQLite format 3\x00", "an SQLite database"},
		{"\x89PNG", "a PNG image"}, {"\xff\xd8\xff", "a JPEG image"}, {"%PDF-", "a PDF document"},
	} {
		if bytes.HasPrefix(data, []byte(known[0])) {
			return "binary, not shown: " + known[1]
		}
	}
	// The masks know no other encoding, so a NUL anywhere rules the file out.
	if bytes.IndexByte(data, 0) >= 0 || len(bytes.ToValidUTF8(data, nil)) < len(data)*7/10 {
		return "binary, not shown"
	}
	return ""
}

// folder lists a folder's own entries, and stops reading once it has enough.
func (look inspector) folder(ctx context.Context) (*Inspection, error) {
	walking, stop := context.WithCancel(ctx)
	defer stop()
	var lock sync.Mutex
	var names []string
	var unread error
	err := tree.Walk(walking, look.finding.Name, func(e *tree.Entry) bool {
		if e.Path() == look.finding.Name {
			return true
		}
		name := e.Name
		if e.IsDir() {
			name += "/"
		}
		lock.Lock()
		defer lock.Unlock()
		names = append(names, name)
		if len(names) > inspectEntries {
			stop()
		}
		return false
	}, func(_ string, err error) {
		lock.Lock()
		defer lock.Unlock()
		unread = err
	})
	summary := "a folder holding"
	switch {
	case len(names) > inspectEntries:
		names, summary = names[:inspectEntries], fmt.Sprintf("a folder; %d of its entries", inspectEntries)
	case err != nil || unread != nil && len(names) == 0:
		return nil, errors.Join(err, unread)
	case len(names) == 0:
		summary = "an empty folder"
	}
	slices.Sort(names)
	for i, name := range names {
		names[i] = look.mask.Path(name)
	}
	return &Inspection{Summary: summary, Lines: names}, nil
}
