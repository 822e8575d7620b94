package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/probe"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/rules"
)

func probeCommand(g *globals) *cobra.Command {
	var matrix, dir string
	var table bool
	cmd := &cobra.Command{
		Use:   "probe [--matrix FILE] [-- WRAPPER...]",
		Short: "Test a sandbox's boundary",
		Long: `Tries allowed and forbidden operations in a sandbox, and judges each by its effect
as seen from outside. It aims only at markers and loopback listeners that it made
itself, and needs no enrolment.

Without WRAPPER it tests the confinement of "scrub run --confine". Otherwise it adds
its own command to WRAPPER, in whose arguments these stand for its own things:

  {dir}               the folder that holds the rest; must be readable
  {work}, {output}    should be writable
  {bin}               holds the probe's program; must allow execution
  {fixtures}          should be readable, but not writable
  {beside}            should refuse writes, and connections to its socket
  {private}           should be unreadable
  {port}              the one loopback TCP port that should be reachable`,
		Example: `  scrub probe
  scrub probe -- env
  scrub probe --matrix offline.toml -- bwrap --ro-bind / / --dev /dev --proc /proc \
    --bind {work} {work} --bind {output} {output} --tmpfs {private} --tmpfs {beside} \
    --unshare-all --die-with-parent --clearenv --cap-drop ALL`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch dash := cmd.ArgsLenAtDash(); {
			case len(args) > 0 && dash != 0:
				return fault.New("put the wrapper after --, as in `scrub probe -- env`", "unexpected argument %q", args[0])
			case len(args) == 0 && dash == 0:
				return fault.New("name the sandbox's command, or leave out -- to test --confine", "there is no wrapper after --")
			}
			return nil
		},
	}
	out := addOutput(cmd, g)
	cmd.Flags().StringVar(&matrix, "matrix", "", "a TOML `file` of what the sandbox is meant to allow, and its ceilings")
	cmd.Flags().BoolVar(&table, "table", false, "test with the lists in the policy's own [confine] table, as its task user")
	cmd.Flags().StringVar(&dir, "dir", "", "the `folder` in which to make the markers (default: the temp folder)")
	cmd.RunE = func(cmd *cobra.Command, wrapper []string) (err error) {
		o := probe.Options{Wrapper: wrapper, Dir: dir}
		o.User, err = probeUser(g.user)
		if err != nil {
			return err
		}
		if table {
			o.User, o.Table, err = policyTable(g, wrapper)
			if err != nil {
				return err
			}
		}
		if matrix != "" {
			o.Matrix, err = probe.ReadMatrix(matrix)
			if err != nil {
				return err
			}
		}
		report, err := probe.Run(cmd.Context(), o)
		if err != nil {
			return err
		}
		if !table && (g.policy != "" || g.state != "" || g.expect != "") {
			report.Warnings = append(report.Warnings, "without --table the probe reads no enrolment, so --policy, --state and --expect had no effect")
		}
		return out.emit(cmd.Context(), report)
	}
	return cmd
}

func policyTable(g *globals, wrapper []string) (*account.User, rules.Confine, error) {
	if len(wrapper) > 0 {
		return nil, rules.Confine{}, fault.New("give one of them", "--table tests scrub's own confinement, not a wrapper")
	}
	site, err := enrolment.Locate(g.internal())
	if err != nil {
		return nil, rules.Confine{}, err
	}
	setup, err := site.ReadPolicy()
	if errors.Is(err, fs.ErrNotExist) {
		err = fault.New("name it with --policy, or its user with --user", "there is no policy at %s", site.PolicyFile)
	}
	if err != nil {
		return nil, rules.Confine{}, err
	}
	return setup.User, setup.Policy.Confine, nil
}

func probeUser(name string) (*account.User, error) {
	if name == "" {
		return account.Current()
	}
	user, err := account.Lookup(name)
	if err == nil && !user.IsCaller() && os.Geteuid() != 0 {
		return nil, fault.New("run it as root, or leave out --user", "only root can probe as %s", user.Name)
	}
	return user, err
}
