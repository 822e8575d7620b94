//go:build !man

package main

import "github.com/spf13/cobra"

func buildOnlyCommands() []*cobra.Command { return nil }
