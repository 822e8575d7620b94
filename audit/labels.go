package audit

import (
	"encoding/json"
	"maps"
)

// Labels say for whom a task runs. In JSON, those that With has added stand beside these three.
type Labels struct {
	Repository string `json:"repository,omitempty"`
	Team       string `json:"team,omitempty"`
	Trust      string `json:"trust,omitempty"`

	more string // a JSON object, so that Labels can be compared
}

// OriginLabel is the key of a label that tells apart repositories of one name, such as their
// server. Tasks whose origins differ share no warm folders.
const OriginLabel = "origin"

// All returns every label that has a value.
func (l Labels) All() map[string]string {
	all := map[string]string{"repository": l.Repository, "team": l.Team, "trust": l.Trust}
	_ = json.Unmarshal([]byte(l.more), &all) // With wrote it, or it is empty
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	return all
}

// With returns the labels with more of them, which replace those of the same key.
func (l Labels) With(more map[string]string) Labels {
	all := l.All()
	maps.Copy(all, more)
	l = Labels{Repository: all["repository"], Team: all["team"], Trust: all["trust"]}
	maps.DeleteFunc(all, func(key, value string) bool {
		return value == "" || key == "repository" || key == "team" || key == "trust"
	})
	if len(all) > 0 {
		text, _ := json.Marshal(all) // strings always encode
		l.more = string(text)
	}
	return l
}

// MarshalJSON writes one flat object.
func (l Labels) MarshalJSON() ([]byte, error) { return json.Marshal(l.All()) }

// UnmarshalJSON reads one.
func (l *Labels) UnmarshalJSON(data []byte) error {
	var all map[string]string
	err := json.Unmarshal(data, &all)
	*l = Labels{}.With(all)
	return err
}
