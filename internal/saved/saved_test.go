package saved

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
)

var (
	shop  = SeriesOf(Warm, "", audit.Labels{Repository: "shop"})
	blog  = SeriesOf(Warm, "", audit.Labels{Repository: "blog"})
	notes = SeriesOf(Bundle, "notes", audit.Labels{})
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// newStore prefers memory, since a store syncs the whole of its filesystem.
func newStore(t testing.TB) Store {
	dir, err := os.MkdirTemp("/dev/shm", "scrub-test-")
	if err != nil {
		dir = t.TempDir()
	}
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	dir, err = filepath.EvalSymlinks(dir)
	must(t, err)
	return Store{State: state.At(dir)}
}

// commit adds a part with a text to the work's base. A bundle has that part alone.
func commit(w *Work, text string) error {
	part, path := w.NewPart()
	part.Files, part.Bytes = 1, int64(len(text))
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	v := &Version{Run: "000001", Digest: text, Parts: []Part{part}}
	if w.Base != nil && w.series.Kind != Bundle {
		v.Parts, v.Begun = append(v.Parts, w.Base.Parts...), w.Base.Begun
	}
	return w.Commit(v)
}

func save(s Store, of Series, texts ...string) error {
	for _, text := range texts {
		w, err := s.Begin("000001", of)
		if err != nil {
			return err
		}
		if err := errors.Join(commit(w, text), w.End()); err != nil {
			return err
		}
	}
	return nil
}

func textOf(s Store, v *Version) (all string) {
	for i := 0; v != nil && i < len(v.Parts); i++ {
		text, err := os.ReadFile(s.Path(v.Parts[i]))
		if err != nil {
			text = []byte("?")
		}
		all = string(text) + all
	}
	return all
}

// newest returns the texts of the newest version's parts, the oldest first.
func newest(s Store, of Series) string { return textOf(s, s.Newest(of)) }

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// tidy merges the parts of any version that has more than two.
func tidy(t testing.TB, s Store) error {
	return s.Tidy(t.Context(), func(v *Version) bool { return len(v.Parts) > 2 }, func(w *Work) error {
		part, path := w.NewPart()
		text := textOf(s, w.Base)
		part.Bytes = int64(len(text))
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return err
		}
		return w.Replace(w.Base.Parts, part)
	})
}

func edit(t testing.TB, s Store, v *Version, change func(*Version)) {
	change(v)
	must(t, s.rewrite(v))
}

func TestEachLabelKeepsSeriesApart(t *testing.T) {
	s := newStore(t)
	all := []audit.Labels{{}, {Repository: "a"}, {Team: "a"}, {Trust: "a"}, {Repository: "a", Trust: "a"}}
	for i, labels := range all {
		must(t, save(s, SeriesOf(Warm, "", labels), fmt.Sprint(i)))
	}
	for i, labels := range all {
		expect(t, fmt.Sprint(labels), newest(s, SeriesOf(Warm, "", labels.With(map[string]string{"branch": "x"}))), fmt.Sprint(i))
	}
	lookalike := Series{Bundle, "notes." + notes.Scope, notes.Scope}
	must(t, save(s, lookalike, "x"))
	expect(t, "a name that starts like another series", newest(s, notes), "")
}

func TestOfManySaversEachGetsItsOwnNumberAndTheLastWinsWhole(t *testing.T) {
	s := newStore(t)
	must(t, save(s, shop, "a"))
	var savers sync.WaitGroup
	for i := range 8 {
		w, err := s.Begin(fmt.Sprintf("%06d", i+2), shop)
		must(t, err)
		expect(t, "alone", w.Alone(), i == 0)
		savers.Go(func() {
			if err := errors.Join(commit(w, fmt.Sprint(i)), s.Trim()); err != nil {
				t.Error(err)
			}
		})
	}
	savers.Wait()
	expect(t, "the revision", s.Newest(shop).Revision, 9)
	if text := newest(s, shop); strings.Contains(text, "?") || !strings.HasPrefix(text, "a") || len(text) > 9 {
		t.Errorf("the newest holds %q", text)
	}
}

func TestTidyingLeavesTheNewestAndWhatTasksStandOn(t *testing.T) {
	s := newStore(t)
	must(t, tidy(t, s), save(s, shop, "a", "b"))
	open, err := s.Begin("000002", shop)
	must(t, err, save(s, shop, "c"), tidy(t, s))
	expect(t, "the newest", newest(s, shop), "abc")
	expect(t, "its parts", len(s.Newest(shop).Parts), 1)
	expect(t, "the open task's base", textOf(s, open.Base), "ab")
	must(t, s.Sweep(func(string) bool { return false }), s.Trim(), tidy(t, s))
	expect(t, "what is left", len(slices.Concat(s.names(versionsFolder), s.names(partsFolder), s.names(workFolder), s.names(spentFolder))), 2)
}

func TestALossOfPowerFallsBackOnTheLastVersionThatWasSynced(t *testing.T) {
	s := newStore(t)
	must(t, save(s, shop, "a"), s.Sync(), save(s, shop, "b"), save(s, notes, "n"), s.Trim())
	for _, v := range s.All() {
		if v.Unsynced != "" {
			edit(t, s, v, func(v *Version) { v.Unsynced = "an earlier boot" })
		}
	}
	expect(t, "warm", newest(s, shop), "a")
	expect(t, "a bundle", newest(s, notes), "n")
}

func TestWhatAVersionBuildsOnExpires(t *testing.T) {
	s := newStore(t)
	s.Bounds.Age = rules.Duration(time.Hour)
	must(t, save(s, shop, "a"), save(s, notes, "n"))
	w, err := s.Begin("000002", shop)
	must(t, err)
	for _, v := range append(s.All(), w.Base) {
		edit(t, s, v, func(v *Version) { v.Begun = v.Begun.Add(-61 * time.Minute) })
	}
	expect(t, "warm", newest(s, shop), "")
	expect(t, "a bundle", newest(s, notes), "n")
	expect(t, "saving on top", commit(w, "b"), ErrWithdrawn)
}

func TestTheSeriesThatWasUsedLongestAgoGivesWayAndNoBundleDoes(t *testing.T) {
	s := newStore(t)
	s.Bounds.Size = 10
	third := SeriesOf(Images, "", audit.Labels{})
	must(t, save(s, notes, strings.Repeat("n", 20)), save(s, shop, "shop"), save(s, blog, "blog"), save(s, third, "more"))
	edit(t, s, s.Newest(blog), func(v *Version) { v.Used = v.Used.Add(-time.Hour) })
	must(t, s.Trim())
	expect(t, "what stays", newest(s, shop)+newest(s, blog)+newest(s, third), "shopmore")
	expect(t, "outgrowing", errors.Is(save(s, shop, "1234567"), errTooLarge), true)
	expect(t, "after that", newest(s, shop), "")
	expect(t, "room for more than the disk has", s.Yield(t.Context(), state.Room{Bytes: 1 << 62}), false)
	expect(t, "after yielding", newest(s, third)+newest(s, notes), strings.Repeat("n", 20))
}

func TestNothingIsSavedOnTopOfWhatWasDropped(t *testing.T) {
	s := newStore(t)
	must(t, save(s, shop, "a"), save(s, blog, "b"))
	w, err := s.Begin("000002.suffix", shop)
	must(t, err)
	runs, err := s.Purge(t.Context(), []Series{shop})
	must(t, err)
	expect(t, "the runs", fmt.Sprint(runs), "[000002]")
	expect(t, "its base", textOf(s, w.Base), "a")
	expect(t, "saving", commit(w, "c"), ErrWithdrawn)
	must(t, w.End())
	_, err = s.Purge(t.Context(), []Series{shop})
	must(t, err)
	expect(t, "the others", newest(s, shop)+newest(s, blog), "b")
	expect(t, "the room", len(s.names(partsFolder))+len(s.names(spentFolder)), 1)
}

func TestTheLastVersionsOfTheLatestBundlesAreRetained(t *testing.T) {
	s := newStore(t)
	must(t, save(s, notes, "1", "2", "3", "4"))
	for revision, want := range []string{"4", "", "2", "3", "4", ""} {
		v, _, err := s.Get(notes, revision)
		must(t, err)
		expect(t, fmt.Sprint("version ", revision), textOf(s, v), want)
	}
	for i := range mostBundles {
		expect(t, "the first bundle", newest(s, notes), "4")
		must(t, save(s, Series{Bundle, fmt.Sprint(i), notes.Scope}, "x"))
	}
	must(t, s.Trim())
	expect(t, "the first bundle", newest(s, notes), "")
	expect(t, "the parts", len(s.names(partsFolder)), mostBundles)
}

func TestADamagedBundleIsAnErrorUntilItIsRemovedOrSuperseded(t *testing.T) {
	s := newStore(t)
	must(t, save(s, notes, "1", "2"))
	_, path, err := s.Get(notes, 0)
	must(t, err, os.WriteFile(path, []byte("{"), 0o600), s.Trim())
	if _, _, err := s.Get(notes, 0); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
	must(t, save(s, notes, "3"))
	expect(t, "the next number", s.Newest(notes).Revision, 3)
}

func TestANewerScrubsNoteKeepsEveryPart(t *testing.T) {
	s := newStore(t)
	must(t, save(s, shop, "a"))
	edit(t, s, s.Newest(shop), func(v *Version) { v.Format++ })
	must(t, s.Trim())
	expect(t, "offered", newest(s, shop), "")
	expect(t, "kept", len(s.names(partsFolder))+len(s.names(versionsFolder))+len(s.Strays()), 2)
}

func TestNoVersionOutlivesAChangeOfItsModes(t *testing.T) {
	for _, change := range []string{"777", "700", "u+w", "go-rwx", "a+rX", "g+w", "+x", "reclaim"} {
		s := newStore(t)
		must(t, save(s, shop, "a"), save(s, notes, "n"))
		cold, err := s.Begin("000002", blog)
		must(t, err)
		if change == "reclaim" {
			must(t, s.State.Lock(), os.Chmod(s.State.Path(""), 0o755))
			s.State.Reclaim()
			s.State.Unlock()
		} else {
			must(t, exec.Command("chmod", "-R", change, s.State.Path("")).Run())
		}
		expect(t, change, newest(s, shop)+newest(s, notes), "n")
		expect(t, change, commit(cold, "b"), errSpoilt)
		must(t, save(s, shop, "c"))
		expect(t, change+", once another task has begun", commit(cold, "b"), errSpoilt)
		expect(t, change, newest(s, shop), "c")
	}
}

func TestStraysAreWhatScrubDidNotWrite(t *testing.T) {
	s := withFormerBundle(t)
	must(t, save(s, shop, "a", "b"))
	_, err := s.Begin("000002.images", shop)
	must(t, err)
	expect(t, "an honest store", fmt.Sprint(s.Strays()), "[]")
	var planted []string
	for _, name := range []string{
		"../bundles/x", "../bundles/y." + notes.Scope + ".000001.tar.gz", "least-rights", "parts/x", "spent/x",
		"versions/" + note{blog, 1}.name(), "versions/x", "work/000003", "x",
	} {
		planted = append(planted, s.path(name))
		_ = os.Remove(s.path(name))
		must(t, os.WriteFile(s.path(name), []byte("x"), 0o600))
	}
	expect(t, "planted files", fmt.Sprint(s.Strays()), fmt.Sprint(planted))
	must(t, os.RemoveAll(s.State.Path(formerFolder)), os.Rename(s.path(), s.State.Path("moved")), os.Symlink("moved", s.path()))
	expect(t, "a link", fmt.Sprint(s.Strays()), fmt.Sprint([]string{s.path()}))
}

func withFormerBundle(t testing.TB) Store {
	s := newStore(t)
	must(t, os.CopyFS(s.State.Path(formerFolder), os.DirFS("../../testdata/formats/records-v1/bundles")))
	return s
}

func TestABundleOfAnEarlierReleaseMovesIntoTheStore(t *testing.T) {
	s := withFormerBundle(t)
	listed := s.OnOffer()
	expect(t, "listing makes a store", s.exists(), false)
	v, _, err := s.Get(notes, 1)
	must(t, err)
	expect(t, "the version", fmt.Sprintf("%+v", *v), fmt.Sprintf("%+v", func() Version { listed[0].Used = v.Used; return *listed[0] }()))
	expect(t, "its facts", fmt.Sprint(v.Run, v.Saved.Unix(), v.Holds, v.Parts[0].Files), "0000011767603600 [notes/AGENTS.md] 1")
	_, err = os.Lstat(s.State.Path(formerFolder))
	expect(t, "the old folder has gone", errors.Is(err, fs.ErrNotExist), true)

	// A task of that release that was still running has saved its own version 1 since.
	must(t, save(s, notes, "2"), os.CopyFS(s.State.Path(formerFolder), os.DirFS("../../testdata/formats/records-v1/bundles")))
	late := s.formers()[0].stem + formerNote
	text, err := os.ReadFile(late)
	must(t, err, os.WriteFile(late, []byte(strings.Replace(string(text), `"000001"`, `"000009"`, 1)), 0o600))
	v, _, err = s.Get(notes, 0)
	must(t, err)
	expect(t, "the late one", fmt.Sprint(v.Revision, " ", v.Run, " ", len(s.OnOffer())), "3 000009 3")
}

func TestAStoreOfVersionOneOpens(t *testing.T) {
	s := newStore(t)
	s.Bounds.Age = rules.Duration(200 * 365 * 24 * time.Hour)
	must(t, save(s, blog, "b"), os.CopyFS(s.path(), os.DirFS("../../testdata/formats/saved-v1")))
	var names []string
	for _, survivor := range s.Survivors() {
		names = append(names, survivor.Name)
	}
	slices.Sort(names)
	expect(t, "the series", strings.Join(names, "; "), "bundle notes; warm folders (labels unknown); warm folders (repository shop)")
	w, err := s.Resume("000003")
	must(t, err)
	expect(t, "an open task's base", w.Base.Digest, s.Newest(shop).Digest)
}
