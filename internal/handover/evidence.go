package handover

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Limit is the most bytes of outputs, or of one kind of evidence, that a task may hand back.
func (s Store) Limit() int64 { return cmp.Or(int64(s.Policy.Confine.Output), MaxBytes) }

// EvidencePath returns a name in a run's folder of evidence that is not yet in use.
func (s Store) EvidencePath(run, kind string) (string, error) {
	folder := state.RunPath(s.Dir, run, state.EvidenceFolder)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(folder, kind)
	for n := 2; ; n++ {
		if _, err := os.Lstat(path); err != nil {
			return path, nil //nolint:nilerr // it is free, or making it says why not
		}
		path = filepath.Join(folder, fmt.Sprint(kind, ".", n))
	}
}

// Describe measures and scans evidence, as outputs are. incomplete says why it is not whole, and
// masked names the variables whose values were kept out of it.
func (s Store) Describe(ctx context.Context, path, incomplete string, masked ...string) (out *audit.Outputs, warnings []string, err error) {
	out = &audit.Outputs{Path: path, Incomplete: incomplete}
	warnings, err = s.inspect(ctx, out, "the files in "+filepath.Base(path))
	out.Hold(masked...)
	return out, warnings, err
}

// Gather copies the files that absolute globs match into a run's evidence, each under its whole path.
func (s Store) Gather(ctx context.Context, globs []string, r *audit.Receipt, mounts ...string) (out *audit.Outputs, warnings []string, err error) {
	l, err := Glob(ctx, globs, mounts...)
	if err != nil {
		return nil, nil, err
	}
	if l.Empty() && len(l.Skipped) == 0 {
		return nil, []string{"--collect matched no file"}, nil
	}
	dest, err := s.EvidencePath(r.Run, "collected")
	if err != nil {
		return nil, nil, err
	}
	if len(l.items) > MaxEntries {
		l.items = l.items[:MaxEntries]
		l.skip(globs[0], ErrTooLarge)
	}
	l.trim(s.Limit())
	l.addFolders()
	how := s.private("", s.Limit()).forOwner()
	if err := l.copy(ctx, dest, how); err != nil {
		l.skip(dest, err)
	}
	incomplete := r.CutOff
	if len(l.Skipped) > 0 {
		incomplete = cmp.Or(incomplete, fmt.Sprintf("%d could not be copied", len(l.Skipped)))
	}
	out, warnings, err = s.Describe(ctx, dest, incomplete)
	return out, append(few("not collected: ", l.Skipped), warnings...), err
}

// addFolders adds those above the files, up to the top, which has the empty path.
func (l *Listing) addFolders() {
	added := map[string]bool{}
	for _, file := range l.items {
		for path := file.path; path != ""; {
			path = path[:strings.LastIndex(path, "/")]
			if !added[path] {
				added[path] = true
				l.items = append(l.items, item{path: path, stat: tree.Stat{Mode: unix.S_IFDIR | 0o700}})
			}
		}
	}
	l.sort()
}
