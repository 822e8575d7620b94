//go:build boxcoverage

package main

import "github.com/scrub/scrub/internal/box/coverage"

func init() { coverage.Started() }
