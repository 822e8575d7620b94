package ledger

import "encoding/json"

// recordV1 is version 1 of the task record, which kept fresh tasks apart from the other.
type recordV1 struct {
	Version int       `json:"version"`
	Open    *taskV1   `json:"open"`
	Views   []*taskV1 `json:"views"`
	Service

	Reread json.RawMessage `json:"reread"` // no gate trusts an old reading
}

type taskV1 struct {
	Task
	View      string `json:"view"`
	Ended     bool   `json:"ended"`
	Finishing bool   `json:"finishing"`

	// A view's own folder shows these.
	Unused   bool `json:"unused"`
	Spending bool `json:"spending"`
}

func (old *recordV1) migrate() *Record {
	r := &Record{Version: recordVersion, Service: old.Service}
	if old.Open != nil {
		old.Open.Labels = old.Bound
		r.Tasks = append(r.Tasks, old.Open.migrate(InPlace))
	}
	for _, view := range old.Views {
		r.Tasks = append(r.Tasks, view.migrate(Overlay))
	}
	return r
}

// migrate returns nil, which is damaged, for a task that is.
func (old *taskV1) migrate(strategy string) *Task {
	if old == nil || (strategy == Overlay) != (old.View != "") {
		return nil
	}
	t := old.Task
	t.Strategy, t.Space = strategy, old.View
	switch {
	case old.Ended:
		t.Phase = Ended
	case old.Finishing:
		t.Phase = Closing
	default:
		t.Phase = Active
	}
	return &t
}
