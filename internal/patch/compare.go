package patch

// The search for the fewest edits is quadratic at worst, and a task chooses its input.
const (
	// mostSteps is what all the searches for one patch may take together: a few seconds.
	mostSteps = 1 << 29
	// A search that has gone so many edits deep settles for the best point that it has. Once
	// the steps are spent it goes less deep, which keeps the time linear.
	deepSearch, shallowSearch = 4096, 16
)

// sequence is the lines of one side that the other has too, as numbers.
type sequence struct {
	ids, at []int32 // at is each one's place among all lines
	changed []bool  // of all lines
}

func (s sequence) mark(from, to int) {
	for _, line := range s.at[from:to] {
		s.changed[line] = true
	}
}

// comparison is Myers' algorithm in linear space. The Go libraries either give up after
// 100 edits, or bound neither their time nor their memory.
type comparison struct {
	a, b              sequence
	forward, backward []int // how far along a each diagonal has come, from either end
	steps             *int
}

// compare says which lines of a are removed, and which of b are added. It adds to steps.
func compare(a, b []string, steps *int) (removed, added []bool) {
	numbers := map[string]int32{}
	idsA, idsB := number(a, numbers), number(b, numbers)
	width := 2*min(deepSearch, len(a)+len(b)) + 3
	c := comparison{shared(idsA, idsB, len(numbers)), shared(idsB, idsA, len(numbers)), make([]int, width), make([]int, width), steps}
	c.between(0, len(c.a.ids), 0, len(c.b.ids))
	gather(idsA, c.a.changed, c.b.changed)
	gather(idsB, c.b.changed, c.a.changed)
	return c.a.changed, c.b.changed
}

func number(lines []string, numbers map[string]int32) []int32 {
	ids := make([]int32, len(lines))
	for i, line := range lines {
		id, known := numbers[line]
		if !known {
			id = int32(len(numbers))
			numbers[line] = id
		}
		ids[i] = id
	}
	return ids
}

// shared marks the lines that the other side lacks, which leaves most edits nothing to search.
func shared(ids, other []int32, count int) sequence {
	has := make([]bool, count)
	for _, id := range other {
		has[id] = true
	}
	s := sequence{changed: make([]bool, len(ids))}
	for i, id := range ids {
		s.changed[i] = !has[id]
		if has[id] {
			s.ids, s.at = append(s.ids, id), append(s.at, int32(i))
		}
	}
	return s
}

// between marks the edits that turn a[x0:x1] into b[y0:y1].
func (c *comparison) between(x0, x1, y0, y1 int) {
	for {
		for x0 < x1 && y0 < y1 && c.a.ids[x0] == c.b.ids[y0] {
			x0, y0 = x0+1, y0+1
		}
		for x0 < x1 && y0 < y1 && c.a.ids[x1-1] == c.b.ids[y1-1] {
			x1, y1 = x1-1, y1-1
		}
		if x0 == x1 || y0 == y1 {
			c.a.mark(x0, x1)
			c.b.mark(y0, y1)
			return
		}
		x, y := c.split(c.a.ids[x0:x1], c.b.ids[y0:y1])
		if x+y < (x1-x0+y1-y0)/2 { // only the smaller part recurses, which bounds the stack
			c.between(x0, x0+x, y0, y0+y)
			x0, y0 = x0+x, y0+y
		} else {
			c.between(x0+x, x1, y0+y, y1)
			x1, y1 = x0+x, y0+y
		}
	}
}

// split returns a point, other than its ends, on a shortest way from a to b, or on a good one
// if that is too dear. a and b differ in their first and in their last element.
func (c *comparison) split(a, b []int32) (x, y int) {
	depth := deepSearch
	if *c.steps > mostSteps {
		depth = shallowSearch
	}
	n, m := len(a), len(b)
	ahead := &search{a: a, b: b, reach: c.forward, step: 1}
	behind := &search{a: a, b: b, reach: c.backward, step: -1, firstA: n - 1, firstB: m - 1}
	for edits := 0; edits <= depth; edits++ {
		*c.steps += ahead.advance(edits)
		if x, y, met := ahead.meets(behind); met {
			return x, y
		}
		*c.steps += behind.advance(edits)
		if x, y, met := behind.meets(ahead); met {
			return n - x, m - y
		}
	}
	x, y = ahead.furthest()
	if u, v := behind.furthest(); u+v > x+y {
		return n - u, m - v
	}
	return x, y
}

// search goes through a and b from one end. Diagonal k has the points at which x-y is k.
type search struct {
	a, b                 []int32
	firstA, firstB, step int
	reach                []int
	low, high            int // the diagonals that it is on: every other one, from low to high
	begun                bool
}

func (s *search) on(k int) *int { return &s.reach[k+len(s.reach)/2] }

// advance takes it as far as so many edits lead, which is one more than before. It returns the work done.
func (s *search) advance(edits int) (steps int) {
	n, m := len(s.a), len(s.b)
	low, high := max(-edits, -m+(edits+m)%2), min(edits, n-(edits+n)%2)
	for k := low; k <= high; k += 2 {
		x := 0
		if s.begun && k > s.low {
			x = *s.on(k - 1) + 1
		}
		if s.begun && k < s.high {
			x = max(x, *s.on(k + 1))
		}
		x = min(x, n, m+k)
		for steps++; x < n && x-k < m && s.a[s.firstA+s.step*x] == s.b[s.firstB+s.step*(x-k)]; steps++ {
			x++
		}
		*s.on(k) = x
	}
	s.low, s.high, s.begun = low, high, true
	return steps
}

// meets returns a point at which it has reached or passed the search from the other end.
func (s *search) meets(other *search) (x, y int, met bool) {
	shift := len(s.a) - len(s.b)
	if !other.begun || (shift-s.low-other.low)%2 != 0 {
		return 0, 0, false
	}
	for k := max(s.low, shift-other.high); k <= min(s.high, shift-other.low); k += 2 {
		if x := *s.on(k); x+*other.on(shift - k) >= len(s.a) {
			return x, x - k, true
		}
	}
	return 0, 0, false
}

func (s *search) furthest() (x, y int) {
	for k := s.low; k <= s.high; k += 2 {
		if at := *s.on(k); 2*at-k > x+y {
			x, y = at, at-k
		}
	}
	return x, y
}
