package main

import (
	"errors"
	"io"

	"github.com/scrub/scrub"
	"github.com/scrub/scrub/rules"
)

type presetPlan struct{ User string }

func presetFor(_, _, _ string) (*presetPlan, error)         { return nil, errors.ErrUnsupported }
func (*presetPlan) Adjust(*rules.Policy) error              { return errors.ErrUnsupported }
func (*presetPlan) Install(*scrub.Machine, io.Writer) error { return errors.ErrUnsupported }
func presetUninstall(string) error                          { return nil }
