package gitlabfile

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/bounded"
)

// plainToken has no `$`, which the runner would expand.
var plainToken = regexp.MustCompile(`^[\w.-]+$`)

// defaults are the settings that the runner spells out when it saves the file, as meaning has them.
var defaults = map[string]any{
	"concurrent":                     int64(1),
	"connection_max_age":             15 * time.Minute,
	"session_server.session_timeout": int64(1800),
}

type credentials struct {
	Runners []credential
}

type credential struct {
	ID       int64
	Name     string
	Token    string
	Obtained time.Time `toml:"token_obtained_at"`
	Expires  time.Time `toml:"token_expires_at"`
}

// due reports whether the runner can have rotated the token. It does so after three quarters of its life.
func (c credential) due(at time.Time) bool {
	return c.Expires.Year() > 1 && at.After(c.Obtained.Add(c.Expires.Sub(c.Obtained)/2))
}

func (c credential) sameRunner(other credential) bool {
	return c.ID == other.ID && (c.ID != 0 || c.Name == other.Name)
}

func decode(text []byte, into any) bool {
	return bounded.CheckTOML(text) == nil && toml.Unmarshal(text, into) == nil
}

// KeepRotation returns an earlier text with the tokens that the runner has rotated in a later one, since
// the old ones are dead. Nothing else of the later text gets into it. alone reports that there was a
// rotation, and that the two differ otherwise only as the runner's way of writing the file makes them.
func KeepRotation(earlier, later []byte, at time.Time) (text []byte, alone bool) {
	text, later = bom.Decode(earlier), bom.Decode(later)
	var was, now credentials
	if !decode(text, &was) || !decode(later, &now) {
		return earlier, false
	}
	rotated := false
	for i, old := range was.Runners {
		j := slices.IndexFunc(now.Runners, old.sameRunner)
		if j < 0 {
			continue
		}
		renewed := now.Runners[j]
		now.Runners = slices.Delete(now.Runners, j, j+1)
		if renewed.Token == old.Token || !old.due(at) || !plainToken.MatchString(renewed.Token) {
			continue
		}
		var err error
		text, err = SetKeys(text, i, map[string]any{"token": renewed.Token, "token_obtained_at": renewed.Obtained, "token_expires_at": renewed.Expires})
		if err != nil {
			return earlier, false
		}
		rotated = true
	}
	if !rotated {
		return earlier, false
	}
	var kept, found map[string]any
	parsed := decode(text, &kept) && decode(later, &found)
	return text, parsed && reflect.DeepEqual(meaning("", kept), meaning("", found))
}

// meaning returns a setting in one spelling, or nil if it is empty or the default.
func meaning(path string, value any) any {
	switch v := value.(type) {
	case map[string]any:
		return tableMeaning(path, v)
	case []any:
		var list []any
		for _, element := range v {
			list = append(list, meaning(path, element))
		}
		value = list
	case time.Time:
		value = v.UTC()
	case string:
		if duration, err := time.ParseDuration(v); err == nil {
			value = duration
		}
	}
	if reflect.ValueOf(value).IsZero() || reflect.DeepEqual(value, defaults[path]) {
		return nil
	}
	return value
}

func tableMeaning(path string, table map[string]any) any {
	set := map[string]any{}
	for key, value := range table {
		key = strings.TrimPrefix(path+"."+strings.ToLower(key), ".")
		if value := meaning(key, value); value != nil {
			set[key] = value
		}
	}
	if len(set) == 0 {
		return nil
	}
	return set
}
