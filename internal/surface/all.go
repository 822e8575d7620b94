package surface

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/scrub/scrub/rules"
)

// inBaseline is why a recorded thing whose content cannot be compared may stay.
const inBaseline = "in the baseline"

// All returns the scope's surfaces, in the order in which to undo them.
func All(s *Scope) []Surface {
	all := []Surface{processes{s}}
	all = append(all, mounts{s}, ipc{s}, keyrings{s})
	if s.Environ != nil {
		all = append(all, variables{s})
	}
	return all
}

// recording reports whether the listing is to become the baseline.
func (s *Scope) recording() bool { return s.Baseline == nil }

// recorded returns the ids that the baseline holds for a surface.
func (s *Scope) recorded(surface string) map[string]bool {
	ids := make(map[string]bool, len(s.Baseline[surface]))
	for _, item := range s.Baseline[surface] {
		ids[item.ID] = true
	}
	return ids
}

// digest stands for values that may be secret.
func (s *Scope) digest(values ...string) string {
	mac := hmac.New(sha256.New, s.Key)
	for _, value := range values {
		mac.Write(append([]byte(value), 0))
	}
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

func (s *Scope) keeps() []rules.Keep {
	if s.Policy == nil {
		return nil
	}
	return s.Policy.Keep
}

// kept returns the reason of the first keep entry that matches, or "".
func (s *Scope) kept(matches func(rules.Keep) bool) string {
	i := slices.IndexFunc(s.keeps(), matches)
	if i < 0 {
		return ""
	}
	return strings.TrimSuffix("kept by the policy: "+s.Policy.Keep[i].Why, ": ")
}

// glob matches text that is no path, so a star matches slashes too. The empty
// pattern, which is a field that was not set, matches nothing.
func glob(pattern, text string) bool {
	flat := strings.NewReplacer("/", "\x00")
	matched, err := doublestar.Match(flat.Replace(pattern), flat.Replace(text))
	return pattern != "" && err == nil && matched
}

// under reports whether path is dir or lies below it.
func under(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && (rest == "" || rest[0] == '/')
}
