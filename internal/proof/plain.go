package proof

import (
	"context"
	"io"
	"sync"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// withoutSecret explains a credential finding in which the scan found nothing, by
// the worst of its files. It returns nil unless the catalogue knows better of each.
func withoutSecret(ctx context.Context, catalogue *rules.Catalogue, f audit.Finding) *rules.Rule {
	var mu sync.Mutex
	var worst *rules.Rule
	known := true
	note := func(rule *rules.Rule) {
		mu.Lock()
		defer mu.Unlock()
		if rule == nil {
			known = false
		} else if worst == nil || rule.Severity.Rank() > worst.Severity.Rank() {
			worst = rule
		}
	}
	err := tree.Walk(ctx, f.Name, func(e *tree.Entry) bool {
		if e.IsRegular() {
			note(catalogue.WithoutSecret(f.Rule, e.Path(), func() ([]byte, bool) { return settingsIn(e) }))
		} else if !e.IsDir() { // the scan has not seen what a link or a socket leads to
			note(nil)
		}
		return true
	}, func(string, error) { note(nil) })
	if err != nil || !known {
		return nil
	}
	return worst
}

// settingsIn returns a small file's content, and whether that is all of it.
func settingsIn(e *tree.Entry) ([]byte, bool) {
	const longest = 256 << 10
	f, err := e.Open()
	if err != nil {
		return nil, false
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, longest))
	return text, err == nil && len(text) < longest
}
