// Package fault pairs an error's cause with its cure, so that a command can
// print one line of each.
package fault

import (
	"errors"
	"fmt"
)

type cured struct {
	error
	cure string
}

func (c cured) Unwrap() error { return c.error }

// New returns an error with the formatted cause, for which Cure returns cure.
// The format may wrap another error with %w.
func New(cure, format string, args ...any) error {
	return cured{fmt.Errorf(format, args...), cure}
}

// Cure returns the outermost cure in err's chain, or "".
func Cure(err error) string {
	if c, ok := errors.AsType[cured](err); ok {
		return c.cure
	}
	return ""
}

type marked struct{ cause, kind error }

func (m marked) Error() string   { return m.cause.Error() }
func (m marked) Unwrap() []error { return []error{m.cause, m.kind} }

// Mark returns err, with its text and cure, as an error that errors.Is finds kind in.
func Mark(kind, err error) error { return marked{err, kind} }
