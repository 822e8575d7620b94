package warm

import (
	"errors"
	"os"
	"slices"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/rules"
)

// checkedFile says that the caches in the folders hold only what their lockfiles vouch for.
const checkedFile = "checked"

var errUnchecked = errors.New("a cache in them could not be checked against its lockfile")

// Caches returns those of the policy that lie in the copy's folders. A nil Copy has none.
func (c *Copy) Caches() []rules.Cache {
	if c == nil || len(c.e.Policy.Cache) == 0 {
		return nil
	}
	now, _ := c.e.Scope() // a cache's real path does not depend on the mounts
	return slices.DeleteFunc(slices.Clone(c.e.Policy.Cache), func(cache rules.Cache) bool {
		return !slices.ContainsFunc(c.Paths(), func(folder string) bool { return pattern.Within(folder, now.Real(cache.Path)) })
	})
}

// Shows reports whether what this process finds at the folders' paths is what Save would take.
// A task can move a mount away with the folder above it.
func (c *Copy) Shows() bool { return c.Copied || c.Overlay.Shows() }

// Vouch lets a copy with Caches be saved.
func (c *Copy) Vouch() error {
	return step.Do(func() error { return os.WriteFile(c.work.Path(checkedFile), nil, state.FileMode) })
}

// Checked reports whether a copy has no Caches, or has been vouched for.
func (c *Copy) Checked() bool {
	if len(c.Caches()) == 0 {
		return true
	}
	_, err := os.Lstat(c.work.Path(checkedFile))
	return err == nil
}
