package inspect

import (
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// ReadLimit is how much of a file Glimpse must be given, for its masks to hold.
const ReadLimit = inspectRead

// Glimpse describes an entry that no longer lies at its path, and masks it as Finding would
// there. rule is the path's, or nil.
func Glimpse(path string, g *tree.Glimpse, rule *rules.Rule, scan rules.Scan) (*Inspection, error) {
	mask, err := redact.New(scan, rule != nil && storesCredentials(rule.Kind, rule.ID))
	switch {
	case err != nil:
		return nil, err
	case g.IsLink():
		return &Inspection{Summary: "a link to " + mask.Path(g.Target)}, nil
	case g.IsDir():
		return &Inspection{Summary: "a folder"}, nil
	case !g.IsRegular():
		return &Inspection{Summary: specialFile(g.Mode)}, nil
	}
	return inspector{mask: mask.For(path, g.Start)}.preview("preview", g.Start), nil
}
