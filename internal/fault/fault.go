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
