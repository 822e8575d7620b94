package container

import (
	"slices"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/api/types/image"
)

// Docker's containerd store gives every named image a digest, so only its events tell.
func TestWhichOfDockersImagesWasPulled(t *testing.T) {
	m := image.Summary{ID: "sha256:aa", RepoTags: []string{"app:latest"}, RepoDigests: []string{"app@sha256:dd"}}
	for log, want := range map[string][]string{ // each event is its action, its actor's id, and its attribute "name"
		"pull app:latest app":                            {"app:latest"},
		"pull app@sha256:dd app":                         {"app@sha256:dd"},
		"pull app:latest app; tag sha256:aa mine:latest": {"app:latest"},
		"pull app:latest app; load sha256:bb sha256:bb":  {"app:latest"},
		"":                                nil,
		"pull other/app:latest other/app": nil,
		"pull app:latest app; tag sha256:aa app:latest": nil,
		"pull app:latest app; push app:latest app":      nil,
		"pull app:latest app; load sha256:aa sha256:aa": nil,
		"pull app:latest app; create sha256:aa -":       nil,
	} {
		var h history
		for line := range strings.SplitSeq(log, ";") {
			if f := strings.Fields(line); len(f) > 0 {
				actor := events.Actor{ID: f[1], Attributes: map[string]string{"name": f[2]}}
				h.deeds = append(h.deeds, deedOf(events.Message{Type: events.ImageEventType, Action: events.Action(f[0]), Actor: actor}, false))
			}
		}
		if got := h.judge(m).Names; !slices.Equal(got, want) {
			t.Errorf("after %q it was pulled as %q", log, got)
		}
	}
}
