package handover

import (
	"compress/gzip"
	"context"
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
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/rules"
)

const (
	keepVersions = 3
	keepBundles  = 64

	archiveSuffix = ".tar.gz"
	noteSuffix    = ".json"
	stagingName   = "staging"
)

// bundleFile matches NAME.SCOPE.REVISION and a suffix.
var bundleFile = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\w[\w.-]{0,63}\.[0-9a-f]{16})\.\d{6,}(\.json|\.tar\.gz)$`)
})

// Bundle describes one saved version of what a task meant to hand on. It is
// stored beside its archive, and written last.
type Bundle struct {
	Version      int       `json:"version"` // of the format
	Name         string    `json:"name"`
	Revision     int       `json:"revision"`
	Run          string    `json:"run"`
	Saved        time.Time `json:"saved"`
	Digest       string    `json:"digest"` // SHA-256 of the archive
	Files        int       `json:"files"`
	Instructions []string  `json:"instructions,omitempty"` // files that an agent or a tool would obey

	stem string // the path of both files, without the suffix
}

// ValidName reports whether a bundle may have this name.
func ValidName(name string) bool {
	return bundleFile().MatchString(series(name, audit.Labels{}) + ".000001" + noteSuffix)
}

// series names all versions of a bundle. Labels are part of it, so that no
// task is ever handed what another team or trust level saved.
func series(name string, l audit.Labels) string {
	scope := sha256.Sum256([]byte(l.Repository + "\x00" + l.Team + "\x00" + l.Trust))
	return fmt.Sprintf("%s.%x", name, scope[:8])
}

func (s Store) bundles() string { return filepath.Join(s.Dir, state.BundlesFolder) }

// stems lists the whole versions of every series, oldest first.
func (s Store) stems() map[string][]string {
	all := map[string][]string{}
	entries, _ := os.ReadDir(s.bundles()) // made by the first Save
	for _, entry := range entries {
		if match := bundleFile().FindStringSubmatch(entry.Name()); match != nil && match[2] == noteSuffix {
			all[match[1]] = append(all[match[1]], filepath.Join(s.bundles(), strings.TrimSuffix(entry.Name(), noteSuffix)))
		}
	}
	return all
}

// Find returns a version of a bundle, checked against its digest: the newest
// if revision is 0, and then nil if none was ever saved.
func (s Store) Find(ctx context.Context, name string, labels audit.Labels, revision int) (*Bundle, error) {
	stems := s.stems()[series(name, labels)]
	if revision != 0 {
		stems = slices.DeleteFunc(stems, func(stem string) bool { return filepath.Ext(stem) != fmt.Sprintf(".%06d", revision) })
		if len(stems) == 0 {
			return nil, fault.New(fmt.Sprintf("the last %d versions are retained; leave the number out for the newest", keepVersions),
				"bundle %s has no version %d for these labels", name, revision)
		}
	}
	if len(stems) == 0 {
		return nil, nil
	}
	b := &Bundle{stem: stems[len(stems)-1]}
	err := state.ReadRecord(b.stem+noteSuffix, b)
	if err == nil {
		err = b.check(ctx)
	}
	if err != nil && fault.Cure(err) == "" {
		err = fault.New("remove "+b.stem+".* to fall back on the version before it", "bundle %s: %w", name, err)
	}
	return b, err
}

func (b *Bundle) check(ctx context.Context) error {
	path, err := filepath.EvalSymlinks(b.stem + archiveSuffix)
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
	f, err := state.OpenRecord(b.stem+archiveSuffix, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := spawn.OnThread(s.User, func() error { return inflate(ctx, f, dest) }); err != nil {
		return nil, fault.New("carry it to a path that the task user can write, and that is reached through no link",
			"restore bundle %s: %w", b.Name, err)
	}
	return b.pointOut(), nil
}

func (b *Bundle) pointOut() []string {
	return few("bundle "+b.Name+" holds instructions that an agent or a tool may obey: ", b.Instructions)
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
	if err := os.MkdirAll(s.bundles(), 0o700); err != nil {
		return nil, nil, err
	}
	defer s.prune(ctx)
	b = &Bundle{Version: state.RecordVersion, Name: name, Revision: 1, Run: r.Run, Saved: time.Now().UTC(), Files: files}
	newest, err := s.Find(ctx, name, r.Labels, 0)
	if newest != nil {
		_, _ = fmt.Sscanf(filepath.Ext(newest.stem), ".%d", &b.Revision) // bundleFile matched it
		b.Revision++
	}
	sound := newest != nil && err == nil
	b.stem = filepath.Join(s.bundles(), fmt.Sprintf("%s.%06d", series(name, r.Labels), b.Revision))
	sum := sha256.New()
	if err := atomicfile.Fill(b.stem+archiveSuffix, state.FileMode, func(w io.Writer) error {
		return l.compress(ctx, io.MultiWriter(w, sum), private(from, s.User, MaxBytes))
	}); err != nil {
		return nil, nil, err
	}
	b.Digest, b.Instructions = hex.EncodeToString(sum.Sum(nil)), s.instructions(l)
	warnings = few("left out of bundle "+name+": ", l.Skipped)
	if sound && newest.Digest == b.Digest {
		return newest, warnings, nil
	}
	if err := s.vet(ctx, b, from); err != nil {
		return nil, warnings, err
	}
	return b, append(warnings, b.pointOut()...), state.WriteRecord(b.stem+noteSuffix, b)
}

// vet unpacks the archive aside and scans that: the very bytes that a later
// task would get.
func (s Store) vet(ctx context.Context, b *Bundle, from string) error {
	f, err := state.OpenRecord(b.stem+archiveSuffix, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	// Some rules go by a file's name, so the copy keeps it.
	staging := filepath.Join(s.bundles(), stagingName)
	copied := filepath.Join(staging, filepath.Base(from))
	if err := errors.Join(s.discard(ctx, staging), inflate(ctx, f, copied)); err != nil {
		return err
	}
	switch result, secrets := s.scan(ctx, copied, from); {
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

// prune keeps the newest versions of the most recently saved bundles.
func (s Store) prune(ctx context.Context) {
	type dated struct {
		stems []string
		saved time.Time
	}
	var all []dated
	for _, stems := range s.stems() {
		if info, err := os.Lstat(stems[len(stems)-1] + noteSuffix); err == nil {
			all = append(all, dated{stems, info.ModTime()})
		}
	}
	slices.SortFunc(all, func(a, b dated) int { return b.saved.Compare(a.saved) })
	for i, d := range all {
		old := d.stems
		if i < keepBundles {
			old = old[:max(0, len(old)-keepVersions)]
		}
		for _, stem := range old {
			_ = os.Remove(stem + noteSuffix) // the next Save tries again
		}
	}
	for _, path := range s.StrayBundles() {
		_ = s.discard(ctx, path) // likewise
	}
}

// StrayBundles returns the paths among the bundles that belong to none.
func (s Store) StrayBundles() (paths []string) {
	entries, _ := os.ReadDir(s.bundles()) // made by the first Save
	regular := map[string]bool{}
	for _, entry := range entries {
		regular[entry.Name()] = entry.Type().IsRegular()
	}
	for _, entry := range entries {
		match := bundleFile().FindStringSubmatch(entry.Name())
		if match != nil {
			if stem := strings.TrimSuffix(entry.Name(), match[2]); regular[stem+noteSuffix] && regular[stem+archiveSuffix] {
				continue
			}
		}
		paths = append(paths, filepath.Join(s.bundles(), entry.Name()))
	}
	return paths
}
