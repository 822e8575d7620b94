package tree_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/sys/tree"
)

// A write through a mapping can leave a stamp as it was. Giving an old record
// the new stamps has the same effect on every filesystem.
func TestAStampThatProvedWrongIsNotTrustedAgain(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		record := func() *tree.Scope {
			scope := &tree.Scope{Roots: []tree.Root{{Path: "/workspace", Zone: tree.Restore}}, Who: tree.Access{User: lookUp(t, "runner")}}
			if err := tree.Record(t.Context(), scope, nil, &tree.Tally{}); err != nil {
				t.Fatal(err)
			}
			return scope
		}
		m.Task("echo one > f; touch -d 2020-01-01 f")
		scope := record()
		m.Task("echo two > f; touch -d 2020-01-01 f; touch new")
		now := record()
		scope.Roots[0].Node.EachPath("/workspace", func(abs string, n *tree.Node) bool {
			n.Stamp, n.Trusted = now.Roots[0].Find(abs).Stamp, true
			return true
		})
		for i, step := range []struct {
			how     tree.Comparison
			changes int
		}{{tree.Comparison{}, 0}, {tree.Comparison{Full: true, Learn: true}, 2}, {tree.Comparison{}, 2}} {
			diff, err := tree.Compare(t.Context(), scope, step.how)
			if err != nil || len(diff.Changes) != step.changes || diff.Learned != step.how.Learn {
				t.Fatalf("look %d: %+v, %v", i, diff, err)
			}
		}
	})
}

func TestARecordSharesOnlyWhatIsUnchanged(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		record := func(earlier []tree.Root) []tree.Root {
			scope := &tree.Scope{Roots: []tree.Root{{Path: "/workspace", Zone: tree.Restore}}, Who: tree.Access{User: lookUp(t, "runner")}, Earlier: earlier}
			if err := tree.Record(t.Context(), scope, nil, &tree.Tally{}); err != nil {
				t.Fatal(err)
			}
			return scope.Roots
		}
		m.Task("mkdir -p {same,edited}/deep; echo one | tee {same,edited}/deep/f; sleep .1")
		old := record(nil)
		m.Task("echo two > edited/deep/f; sleep .1")
		now := record(old)
		for path, shared := range map[string]bool{"same/deep": true, "same/deep/f": true, "edited/deep": false, "edited/deep/f": false} {
			if path = "/workspace/" + path; (old[0].Find(path) == now[0].Find(path)) != shared {
				t.Errorf("%s is shared: %v", path, !shared)
			}
		}
	})
}
