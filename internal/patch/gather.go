package patch

// mostPasses bounds how often one run is slid again for having grown.
const mostPasses = 8

// gather slides each run of changed lines over equal ones, as git does: into its neighbours,
// then opposite a change on the other side if it can, and otherwise down. That makes fewer hunks.
func gather(ids []int32, changed, other []bool) {
	opposite := []bool{false} // by the number of unchanged lines before it
	for _, is := range other {
		if is {
			opposite[len(opposite)-1] = true
		} else {
			opposite = append(opposite, false)
		}
	}
	r := run{ids: ids, changed: changed}
	for r.next() {
		best := -1
		for size, passes := 0, 0; size != r.to-r.from && passes < mostPasses; passes++ {
			size, best = r.to-r.from, -1
			for r.canRise() {
				r.rise()
			}
			for ; ; r.sink() {
				if opposite[r.unchanged] {
					best = r.to
				}
				if !r.canSink() {
					break
				}
			}
		}
		for best >= 0 && r.to > best && r.canRise() {
			r.rise()
		}
	}
}

// run is the changed lines from one place up to another, after so many unchanged ones.
type run struct {
	ids                 []int32
	changed             []bool
	from, to, unchanged int
}

func (r *run) next() bool {
	for r.from = r.to; r.from < len(r.ids) && !r.changed[r.from]; r.from++ {
		r.unchanged++
	}
	if r.from == len(r.ids) {
		return false
	}
	r.to = r.from
	r.grow()
	return true
}

func (r *run) grow() {
	for r.from > 0 && r.changed[r.from-1] {
		r.from--
	}
	for r.to < len(r.ids) && r.changed[r.to] {
		r.to++
	}
}

func (r *run) canRise() bool { return r.from > 0 && r.ids[r.from-1] == r.ids[r.to-1] }
func (r *run) canSink() bool { return r.to < len(r.ids) && r.ids[r.from] == r.ids[r.to] }

func (r *run) rise() {
	r.from, r.to, r.unchanged = r.from-1, r.to-1, r.unchanged-1
	r.changed[r.from], r.changed[r.to] = true, false
	r.grow()
}

func (r *run) sink() {
	r.changed[r.from], r.changed[r.to] = false, true
	r.from, r.to, r.unchanged = r.from+1, r.to+1, r.unchanged+1
	r.grow()
}
