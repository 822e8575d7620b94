package report

import (
	"fmt"

	"github.com/scrub/scrub/audit"
)

// WarmLine says what a task begins with.
func WarmLine(w *audit.Warm) string {
	line := "warm folders: no version to start from, so they are empty"
	if w.Used > 0 {
		line = fmt.Sprintf("warm folders: version %d (%.12s)", w.Used, w.UsedDigest)
	}
	if w.Used > 0 && w.Copied {
		line += ", copied, since nothing can be mounted"
	}
	if w.MaySave {
		return line + "; changes are saved if the task succeeds"
	}
	return line + "; changes are dropped: " + w.NotSaved
}

// WarmOutcome says what became of the changes of a task that could save them.
func WarmOutcome(w *audit.Warm) (lines []string) {
	switch {
	case w == nil || !w.MaySave:
		return nil
	case w.Saved > 0:
		lines = append(lines, fmt.Sprintf("warm folders: saved as version %d (%.12s)", w.Saved, w.SavedDigest))
	case w.NotSaved != "":
		lines = append(lines, "warm folders: not saved: "+w.NotSaved)
	}
	for _, file := range w.LeftOut {
		lines = append(lines, "warm folders: left out "+file)
	}
	return lines
}

// warmLines says both, as far as the task has come.
func warmLines(w *audit.Warm) []string {
	if w == nil {
		return nil
	}
	return append([]string{WarmLine(w)}, WarmOutcome(w)...)
}

func (e *exposition) warm(w *audit.Warm) {
	if w == nil {
		return
	}
	e.gauge("warm_used_version", "The version of the warm folders that the last task began with; 0 if it began cold.")
	e.sample(float64(w.Used))
	e.gauge("warm_saved_version", "The version that it saved; 0 for none.")
	e.sample(float64(w.Saved))
}
