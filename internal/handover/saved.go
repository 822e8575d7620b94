package handover

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
)

// SavedBundles names each bundle that a later task can be handed.
func (s Store) SavedBundles() (survivors []audit.Survivor) {
	stems := s.stems()
	for _, series := range slices.Sorted(maps.Keys(stems)) {
		newest := stems[series][len(stems[series])-1]
		survivors = append(survivors, audit.Survivor{
			Name: "bundle " + strings.TrimSuffix(series, filepath.Ext(series)),
			Why:  fmt.Sprintf("a task saved it for later tasks with the same labels; the newest version is %s", newest+archiveSuffix),
		})
	}
	return survivors
}
