package handover

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/rules"
)

var bundleName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w.-]{0,63}$`) })

// Bundle is one saved version of what a task meant to hand on. Its one part is an archive, whose
// SHA-256 is its digest, and it holds the names of the files that an agent or a tool would obey.
type Bundle struct{ *saved.Version }

// ValidName reports whether a bundle may have this name.
func ValidName(name string) bool { return bundleName().MatchString(name) }

func (s Store) saved() saved.Store {
	return saved.Store{State: state.At(s.Dir), Bounds: s.Policy.Saved}
}

func (s Store) archiveOf(b *Bundle) string { return s.saved().Path(b.Parts[0]) }

// Find returns a version of a bundle, checked against its digest: the newest
// if revision is 0, and then nil if none was ever saved.
func (s Store) Find(ctx context.Context, name string, labels audit.Labels, revision int) (*Bundle, error) {
	v, note, err := s.saved().Get(saved.SeriesOf(saved.Bundle, name, labels), revision)
	if v != nil {
		err = s.check(ctx, &Bundle{v})
	}
	switch {
	case err != nil && note == "":
		return nil, fault.New("make room in "+s.Dir, "the bundles of an earlier release could not be moved into the store: %w", err)
	case err != nil && fault.Cure(err) == "":
		return nil, fault.New("remove "+note+" to fall back on the version before it", "bundle %s: %w", name, err)
	case v == nil && err == nil && revision != 0:
		return nil, fault.New(fmt.Sprintf("the last %d versions are retained; leave the number out for the newest", saved.BundleVersions),
			"bundle %s has no version %d for these labels", name, revision)
	case v == nil || err != nil:
		return nil, err
	}
	return &Bundle{v}, nil
}

func (s Store) check(ctx context.Context, b *Bundle) error {
	path, err := filepath.EvalSymlinks(s.archiveOf(b))
	if err != nil {
		return err
	}
	digest, err := hashFile(ctx, path)
	if err == nil && digest != b.Digest {
		err = fmt.Errorf("%s is damaged: it does not match its digest", path)
	}
	return err
}

// Restore unpacks a bundle as dest, with the task user's rights and no more.
func (s Store) Restore(ctx context.Context, b *Bundle, dest string) (warnings []string, err error) {
	f, err := state.OpenRecord(s.archiveOf(b), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	s.saved().Use(b.Version)
	if err := spawn.OnThread(s.User, func() error { return inflate(ctx, f, dest) }); err != nil {
		return nil, fault.New("carry it to a path that the task user can write, and that is reached through no link",
			"restore bundle %s: %w", b.Name, err)
	}
	return b.pointOut(), nil
}

func (b *Bundle) pointOut() []string {
	return few("bundle "+b.Name+" holds instructions that an agent or a tool may obey: ", b.Holds)
}

func inflate(ctx context.Context, r io.Reader, dest string) error {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	return unpack(ctx, unzipped, dest, MaxBytes)
}

// Save stores the file or folder at from as a bundle's next version, unless it
// equals the newest. One that holds a secret, or that cannot be scanned, is
// refused, and the earlier versions stay.
func (s Store) Save(ctx context.Context, name, from string, r *audit.Receipt) (b *Bundle, warnings []string, err error) {
	l, err := list(ctx, from, MaxEntries, nil)
	if err != nil {
		return nil, nil, err
	}
	files, bytes := l.measure()
	switch {
	case bytes > MaxBytes || len(l.items) == MaxEntries:
		return nil, nil, ErrTooLarge
	case l.Empty() || l.items[0].is(unix.S_IFLNK):
		return nil, nil, fmt.Errorf("there is no file or folder at %s", from)
	}
	newest, _ := s.Find(ctx, name, r.Labels, 0) // one that is damaged is superseded
	work, err := s.saved().Begin(r.Run+"."+rand.Text(), saved.SeriesOf(saved.Bundle, name, r.Labels))
	if err != nil {
		return nil, nil, err
	}
	defer work.Delete(context.WithoutCancel(ctx)) //nolint:errcheck // the store's sweep takes what stays
	part, archive := work.NewPart()
	sum := sha256.New()
	if err := atomicfile.Fill(archive, state.FileMode, func(w io.Writer) error {
		return l.compress(ctx, io.MultiWriter(w, sum), s.private(from, MaxBytes))
	}); err != nil {
		return nil, nil, err
	}
	b = &Bundle{&saved.Version{Labels: saved.ScopeOf(r.Labels), Run: r.Run, Digest: hex.EncodeToString(sum.Sum(nil)), Holds: s.instructions(l)}}
	warnings = few("left out of bundle "+name+": ", l.Skipped)
	if newest != nil && newest.Digest == b.Digest {
		return newest, warnings, nil
	}
	if err := s.vet(ctx, archive, work.Path("staging"), from); err != nil {
		return nil, warnings, err
	}
	part.Files, part.Bytes = int64(files), state.Used(archive).Bytes
	b.Parts = []saved.Part{part}
	if err := work.Commit(b.Version); err != nil {
		return nil, warnings, err
	}
	return b, append(warnings, b.pointOut()...), nil
}

// vet unpacks the archive aside and scans that: the very bytes that a later
// task would get.
func (s Store) vet(ctx context.Context, archive, staging, from string) error {
	f, err := state.OpenRecord(archive, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	copied := filepath.Join(staging, filepath.Base(from)) // some rules go by a file's name
	if err := inflate(ctx, f, copied); err != nil {
		return err
	}
	switch result, secrets, _ := s.scan(ctx, copied, from); {
	case len(secrets) > 0:
		return fmt.Errorf("it holds a secret: %s", strings.Join(few("", secrets), ", "))
	case result != audit.CheckPassed:
		return errors.New("it could not be scanned for secrets in full")
	}
	return nil
}

// instructions names the files that the catalogue knows to steer an agent or
// to run by themselves, either where they are or if they were put in a home.
func (s Store) instructions(l *Listing) (names []string) {
	const most = 100
	catalogue := rules.NewCatalogue(s.User.Home, s.Policy.Rule, func(string) string { return "" })
	root := l.items[0].path
	// Only the first few are shown, so what an agent reads comes first.
	for _, kind := range []rules.Kind{rules.AgentMemory, rules.Persistence} {
		steers := func(path string) bool { rule := catalogue.File(path); return rule != nil && rule.Kind == kind }
		for _, i := range l.items {
			if i.is(unix.S_IFDIR) || len(names) >= most {
				continue
			}
			// A home that is a checkout is worth a rule, but not for each of git's files.
			inHome := !strings.Contains(i.path, "/.git/") && steers(s.User.Home+i.path[len(root):])
			name := strings.TrimPrefix(i.path[len(filepath.Dir(root)):], "/")
			if (inHome || steers(i.path)) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}
