package main

import "github.com/spf13/cobra"

// commands holds a constructor for each subcommand; each file adds its own.
var commands []func(*globals) *cobra.Command

// globals are the flags that name an enrolment.
type globals struct {
	user, policy, state, expect string
}

func newRoot() *cobra.Command {
	g := &globals{}
	root := &cobra.Command{Use: "scrub", SilenceErrors: true, SilenceUsage: true}
	flags := root.PersistentFlags()
	flags.StringVar(&g.user, "user", "", "the task `user`; not needed when only one is enrolled")
	flags.StringVar(&g.policy, "policy", "", "the policy `file`")
	flags.StringVar(&g.state, "state", "", "the `folder` of the baseline and the records")
	flags.StringVar(&g.expect, "expect", "", "refuse unless baseline and policy have this `digest`")
	for _, command := range commands {
		root.AddCommand(command(g))
	}
	return root
}
