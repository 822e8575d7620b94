package snapshot

import (
	"errors"
	"io/fs"
	"os"

	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/strata"
	"github.com/scrub/scrub/internal/sys/step"
)

// A view can be saved only while it has its needles, so whatever goes wrong with those saves nothing.

// Allow lets a new view be saved at its end.
func Allow(p *layer.Plan) error { return strata.StartNeedles(p.Needles()) }

// Shun keeps the values of a command's secrets out of any snapshot of the view.
func Shun(p *layer.Plan, tokens map[string]string) { strata.Shun(p.Needles(), tokens) }

// Bar comes before scrub takes anything of the task's out of a view.
func Bar(p *layer.Plan) error {
	err := step.Do(func() error { return os.Remove(p.Needles()) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
