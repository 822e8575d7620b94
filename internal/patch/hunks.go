package patch

import (
	"fmt"
	"strings"
)

// contextLines is how many unchanged lines surround a change, as in git.
const contextLines = 3

// edit replaces a[x0:x1] with b[y0:y1].
type edit struct{ x0, x1, y0, y1 int }

func editsOf(removed, added []bool) (edits []edit) {
	for x, y := 0, 0; x < len(removed) || y < len(added); x, y = x+1, y+1 {
		e := edit{x0: x, y0: y}
		for x < len(removed) && removed[x] {
			x++
		}
		for y < len(added) && added[y] {
			y++
		}
		e.x1, e.y1 = x, y
		if x > e.x0 || y > e.y0 {
			edits = append(edits, e)
		}
	}
	return edits
}

func (p *Writer) writeHunks(a, b []string) {
	for edits := editsOf(compare(a, b, &p.steps)); len(edits) > 0; {
		n := 1
		for n < len(edits) && edits[n].x0-edits[n-1].x1 <= 2*contextLines {
			n++
		}
		p.writeHunk(a, b, edits[:n])
		edits = edits[n:]
	}
}

func (p *Writer) writeHunk(a, b []string, edits []edit) {
	first, last := edits[0], edits[len(edits)-1]
	before, after := min(contextLines, first.x0), min(contextLines, len(a)-last.x1)
	fmt.Fprintf(p.Out, "@@ -%s +%s @@\n", span(first.x0-before, last.x1+after), span(first.y0-before, last.y1+after))
	at := first.x0 - before
	for _, e := range edits {
		p.writeLines(" ", a[at:e.x0])
		p.writeLines("-", a[e.x0:e.x1])
		p.writeLines("+", b[e.y0:e.y1])
		at = e.x1
	}
	p.writeLines(" ", a[at:at+after])
}

func span(from, to int) string {
	switch to - from {
	case 0:
		return fmt.Sprint(from, ",0")
	case 1:
		return fmt.Sprint(to)
	}
	return fmt.Sprint(from+1, ",", to-from)
}

func (p *Writer) writeLines(sign string, lines []string) {
	for _, line := range lines {
		fmt.Fprint(p.Out, sign, line)
		if !strings.HasSuffix(line, "\n") {
			fmt.Fprint(p.Out, "\n\\ No newline at end of file\n")
		}
	}
}
