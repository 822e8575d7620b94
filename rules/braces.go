package rules

import (
	"strings"

	"github.com/scrub/scrub/internal/pattern"
)

// Braces multiply: these keep a short policy from standing for a huge one.
const (
	mostBraces    = 64 // in one glob
	mostExpansion = 16 * MaxPolicySize
)

// expandsWithin takes from a budget the bytes that the braces in a decoded value
// stand for, and reports whether it was enough.
func expandsWithin(value any, budget *int) bool {
	switch value := value.(type) {
	case string:
		if braces := strings.Count(value, "{"); braces == 0 || braces > mostBraces || len(value) > longestGlob {
			return true // if it is a glob, checkGlob refuses it unexpanded
		}
		for _, plain := range pattern.Alternatives(value) {
			*budget -= len(value) + len(plain)
		}
	case []any:
		for _, inner := range value {
			if !expandsWithin(inner, budget) {
				return false
			}
		}
	case map[string]any:
		for _, inner := range value {
			if !expandsWithin(inner, budget) {
				return false
			}
		}
	}
	return *budget >= 0
}
