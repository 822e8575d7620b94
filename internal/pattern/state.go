package pattern

import (
	"slices"
	"strings"
)

// State is how far a list of globs has come at one path. A walk carries it down,
// and for nearly every path it is the zero value, which costs nothing.
type State struct {
	rests []rest
	glob  int32 // 1 + the index of the glob that covers the path, or 0
	here  bool
}

// rest is what is left of one glob, a name at a time.
type rest struct {
	names []string
	index int32
}

// Compile returns the state at "/". A glob that starts with "**/" matches in any folder.
func Compile(globs ...string) (s State) {
	for i, glob := range globs {
		for _, plain := range Alternatives(glob) {
			s.advance(rest{Names(plain), int32(i)})
		}
	}
	return s
}

// Step returns the state at an entry of this path.
func (s State) Step(name string) State {
	next := s.Dropped()
	for _, r := range s.rests {
		if r.names[0] == anyDepth {
			next.advance(r)
		} else if Name(r.names[0], name) {
			next.advance(rest{r.names[1:], r.index})
		}
	}
	return next
}

// At returns the state at a path below this one.
func (s State) At(path string) State {
	for name := range strings.SplitSeq(path, "/") {
		if name != "" {
			s = s.Step(name)
		}
	}
	return s
}

// Dropped returns the state of an entry at and below which no glob may match anew.
func (s State) Dropped() State { return State{glob: s.glob} }

// Covered reports whether a glob matches the path or a folder above it.
func (s State) Covered() bool { return s.glob != 0 }

// Glob returns the index of the glob that covers the path: the one that matched
// last on the way down, and of several the first.
func (s State) Glob() int { return int(s.glob) - 1 }

// Here reports whether a glob matches the path itself.
func (s State) Here() bool { return s.here }

// Open reports whether a glob may match below the path.
func (s State) Open() bool { return s.rests != nil }

// Rests returns globs that match, below the path, what the state's globs would.
func (s State) Rests() (globs []string) {
	for _, r := range s.rests {
		globs = append(globs, strings.Join(r.names, "/"))
	}
	return globs
}

func (s *State) advance(r rest) {
	if len(r.names) == 0 {
		if !s.here || r.index+1 < s.glob {
			s.glob = r.index + 1
		}
		s.here = true
		return
	}
	if slices.ContainsFunc(s.rests, func(have rest) bool { return &have.names[0] == &r.names[0] }) {
		return
	}
	s.rests = append(s.rests, r)
	if r.names[0] == anyDepth {
		s.advance(rest{r.names[1:], r.index})
	}
}
