package tui

import (
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
)

const helpColumn = 25

func (m *model) helpPage() *page {
	return &page{title: "Help", write: func(s *sheet) {
		groups := slices.DeleteFunc(m.keys.groups(), func(g keyGroup) bool {
			return !slices.ContainsFunc(g.keys, key.Binding.Enabled)
		})
		for band := range slices.Chunk(groups, max(s.width/helpColumn, 1)) {
			s.paragraph()
			helpBand(s, band)
		}
		s.paragraph()
		if m.locked != "" {
			s.say(s.faint, "Nothing can be changed: "+m.locked+".")
			return
		}
		s.say(s.faint, "A mark covers the row and all under it. Nothing happens before you review and apply. "+
			"Keep adds to the policy; accept adds to the baseline.")
	}}
}

// helpBand writes groups of keys side by side.
func helpBand(s *sheet, band []keyGroup) {
	height := 0
	for _, group := range band {
		height = max(height, len(group.keys))
	}
	s.each(height+1, func(row int) string {
		var line strings.Builder
		for _, group := range band {
			cell, widest := "", 0
			for _, b := range group.keys {
				widest = max(widest, len([]rune(b.Help().Key)))
			}
			if row == 0 {
				cell = s.strong.Render(group.title)
			} else if row <= len(group.keys) {
				help := group.keys[row-1].Help()
				cell = s.accent.Render(fit(help.Key, widest+2)) + help.Desc
			}
			line.WriteString(fit(cell, helpColumn))
		}
		return line.String()
	})
}
