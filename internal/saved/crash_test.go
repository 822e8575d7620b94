package saved

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// A story is a change of the store, with all that a task may be given while it is under way.
type story struct {
	before func(testing.TB) Store
	change func(testing.TB, Store) error
	see    func(Store) string
	may    []string // the first is from before the change, and the last from after it
}

func holding(of Series, texts ...string) func(testing.TB) Store {
	return func(t testing.TB) Store {
		s := newStore(t)
		must(t, save(s, blog, "other"), save(s, of, texts...))
		return s
	}
}

func seeShop(s Store) string { return newest(s, shop) }

func seeNotes(s Store) string {
	v, _, err := s.Get(notes, 0)
	if err != nil {
		return err.Error()
	}
	return textOf(s, v)
}

func stories(t *testing.T) map[string]story {
	archive, err := os.ReadFile("../../testdata/formats/records-v1/bundles/notes." + notes.Scope + ".000001.tar.gz")
	must(t, err)
	drop := func(of Series) func(testing.TB, Store) error {
		return func(t testing.TB, s Store) error {
			_, err := s.Purge(t.Context(), []Series{of})
			return err
		}
	}
	// once makes saving safe to repeat.
	once := func(of Series, text string) func(testing.TB, Store) error {
		return func(_ testing.TB, s Store) error {
			if v := s.Newest(of); v != nil && v.Digest == text {
				return nil
			}
			return save(s, of, text)
		}
	}
	return map[string]story{
		"first":         {newStore, once(shop, "a"), seeShop, []string{"", "a"}},
		"save":          {holding(shop, "a"), once(shop, "b"), seeShop, []string{"a", "ab"}},
		"tidy":          {holding(shop, "a", "b", "c"), tidy, seeShop, []string{"abc"}},
		"drop":          {holding(shop, "a", "b"), drop(shop), seeShop, []string{"ab", ""}},
		"bundle":        {holding(notes, "1", "2", "3"), once(notes, "4"), seeNotes, []string{"3", "4"}},
		"drop a bundle": {holding(notes, "1", "2"), drop(notes), seeNotes, []string{"2", ""}},
		"migrate": {withFormerBundle, func(_ testing.TB, s Store) error { return s.migrate() }, func(s Store) string {
			return fmt.Sprint(len(s.OnOffer()), seeNotes(s) == string(archive), len(s.OnOffer()))
		}, []string{"1 true 1"}},
		"chmod": {func(t testing.TB) Store {
			s := holding(shop, "a")(t)
			must(t, exec.Command("chmod", "-R", "u+w", s.path()).Run())
			return s
		}, once(shop, "b"), seeShop, []string{"", "b"}},
	}
}

// check holds a store to the story, however the change ended, and then finishes that.
func (c story) check(t *testing.T, when string, s Store, others string) {
	t.Helper()
	if got := c.see(s); !slices.Contains(c.may, got) {
		t.Errorf("%s, a task gets %q", when, got)
	}
	must(t, s.Sweep(func(string) bool { return false }), s.Trim())
	if got := c.see(s); !slices.Contains(c.may, got) {
		t.Errorf("%s and a trim, a task gets %q", when, got)
	}
	must(t, c.change(t, s), s.Trim(), tidy(t, s))
	expect(t, when+" and another try", c.see(s), c.may[len(c.may)-1])
	expect(t, when+", another series", newest(s, blog), others)
	needed := map[string]bool{}
	for _, v := range s.All() {
		for _, part := range v.Parts {
			needed[part.ID] = true
		}
	}
	expect(t, when+", the parts", len(s.names(partsFolder)), len(needed))
	expect(t, when+", the litter", fmt.Sprint(slices.Concat(s.Strays(), s.names(workFolder), s.names(spentFolder))), "[]")
}

func TestAKillAtEveryStep(t *testing.T) {
	for name, c := range stories(t) {
		t.Run(name, func(t *testing.T) {
			s := c.before(t)
			others := newest(s, blog)
			var killed []Store // what a kill would leave before each step
			stop := step.Intercept(func() error {
				left := newStore(t)
				killed = append(killed, left)
				return exec.Command("cp", "-a", s.State.Path("")+"/.", left.State.Path("")).Run()
			})
			err := c.change(t, s)
			stop()
			must(t, err)
			if len(killed) < 3 {
				t.Fatalf("it has %d steps", len(killed))
			}
			for i, left := range append(killed, s) {
				c.check(t, fmt.Sprint("after a kill at step ", i), left, others)
			}
		})
	}
}

func TestAFailureAtEveryStep(t *testing.T) {
	for name, c := range stories(t) {
		for _, lasting := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/", lasting), func(t *testing.T) {
				for failing, steps := 1, 1; steps >= failing-1; failing++ {
					s := c.before(t)
					others := newest(s, blog)
					steps = 0
					stop := step.Intercept(func() error {
						steps++
						if steps == failing || lasting && steps > failing {
							return unix.ENOSPC
						}
						return nil
					})
					err := c.change(t, s)
					stop()
					when := fmt.Sprint("after a failure at step ", failing)
					if err == nil {
						expect(t, when+" that went unsaid", c.see(s), c.may[len(c.may)-1])
					} else if !errors.Is(err, unix.ENOSPC) {
						t.Errorf("%s, the error is %v", when, err)
					}
					c.check(t, when, s, others)
				}
			})
		}
	}
}
