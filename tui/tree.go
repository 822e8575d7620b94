package tui

// smallFolder is the most findings that a folder may hold and start unfolded.
const smallFolder = 8

// tree is a cursor in a foldable outline. It walks from row to row and keeps no
// list of rows, so a move costs what the screen holds and not what the audit found.
type tree struct {
	*outline
	cursor *node
	line   int  // the cursor's place on the screen
	moved  bool // by the user; until then the cursor stays on the first finding

	folds   map[groupKey]bool // the groups that the user folded or unfolded
	foldAll *bool             // for all the others, if the user said
}

func (t *tree) folded(n *node) bool {
	if n.level == rootLevel || n.level == findingLevel {
		return false
	}
	if folded, said := t.folds[n.groupKey]; said {
		return folded
	}
	if t.foldAll != nil {
		return *t.foldAll
	}
	return n.level == folderLevel && n.size() > smallFolder && t.query.filter == ""
}

func (t *tree) setFolded(n *node, folded bool) {
	if n.level == kindLevel || n.level == folderLevel {
		t.folds[n.groupKey] = folded
	}
}

func (t *tree) setAllFolded(folded bool) {
	t.folds, t.foldAll = map[groupKey]bool{}, &folded
	t.surface()
}

// surface moves the cursor out of any folded group.
func (t *tree) surface() {
	for n := t.cursor.parent; n != nil; n = n.parent {
		if t.folded(n) {
			t.cursor = n
		}
	}
}

// next returns the row below n, or nil.
func (t *tree) next(n *node) *node {
	if len(n.children) > 0 && !t.folded(n) {
		return n.children[0]
	}
	return t.after(n)
}

// after returns the row below n and all that it holds, or nil.
func (t *tree) after(n *node) *node {
	for ; n != nil; n = n.parent {
		if below := n.sibling(1); below != nil {
			return below
		}
	}
	return nil
}

// previous returns the row above n, or nil.
func (t *tree) previous(n *node) *node {
	if above := n.sibling(-1); above != nil {
		return t.last(above)
	}
	return n.parent
}

// last returns the lowest row at or under n.
func (t *tree) last(n *node) *node {
	for len(n.children) > 0 && !t.folded(n) {
		n = n.children[len(n.children)-1]
	}
	return n
}

// move goes down by that many rows, or up if it is negative, as far as there are any.
func (t *tree) move(rows int) {
	step, toward := 1, t.next
	if rows < 0 {
		step, toward = -1, t.previous
	}
	for ; rows != 0 && toward(t.cursor) != nil; rows -= step {
		t.cursor = toward(t.cursor)
		t.line += step
	}
}

// jump goes to n, if there is one, and scrolls only if n is off the screen.
func (t *tree) jump(n *node, height int) {
	if n == nil {
		return
	}
	line := 0
	for i, row := range t.rows(height) {
		if row == n {
			line = i
		}
	}
	t.cursor, t.line = n, line
}

// jumpKind goes to the heading of the next kind, or back to the last heading.
func (t *tree) jumpKind(step, height int) {
	heading := t.cursor
	for heading.level > kindLevel {
		heading = heading.parent
	}
	switch {
	case heading.level == rootLevel && step > 0:
		t.jump(t.next(heading), height)
	case heading != t.cursor && step < 0:
		t.jump(heading, height)
	default:
		t.jump(heading.sibling(step), height)
	}
}

// rows returns the rows on the screen, which is as full as it can be.
func (t *tree) rows(height int) []*node {
	below := 0
	for n := t.next(t.cursor); n != nil && below < height-1; n = t.next(n) {
		below++
	}
	want, top := min(max(t.line, height-1-below), height-1), t.cursor
	for t.line = 0; t.line < want && t.previous(top) != nil; t.line++ {
		top = t.previous(top)
	}
	rows := make([]*node, 0, height)
	for n := top; n != nil && len(rows) < height; n = t.next(n) {
		rows = append(rows, n)
	}
	return rows
}

// show changes to another outline. The cursor goes to the given node, or else to
// the group that it was in.
func (t *tree) show(o *outline, same *node) {
	if t.outline == nil || t.query.filter != o.query.filter {
		// A new filter starts at its first match. Clearing one stays on what was found.
		t.folds, t.foldAll, t.moved = map[groupKey]bool{}, nil, same != nil && o.query.filter == ""
		if t.moved {
			t.setFolded(same.parent, false)
		}
	}
	for n := t.cursor; n != nil && same == nil; n = n.parent {
		same = o.groups[n.groupKey]
	}
	t.outline, t.cursor = o, same
	if !t.moved {
		for t.cursor, t.line = o.root, 0; len(t.cursor.children) > 0; t.line++ {
			t.cursor = t.cursor.children[0]
		}
	}
	t.surface()
}
