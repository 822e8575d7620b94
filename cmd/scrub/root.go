package main

import (
	"cmp"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/scrub"
)

// version is set by the release build; otherwise it is the module's.
var version string

// globals are the flags that name an enrolment.
type globals struct {
	user, policy, state, expect string

	files  []*fileFlag  // those that the command line has named so far
	spared []rules.Keep // a runner's registration, while init enrols it
}

func (g *globals) options() scrub.Options {
	return scrub.Options{User: g.user, Policy: g.policy, State: g.state, Expect: g.expect}
}

// internal is options for the commands that the Go API does not offer.
func (g *globals) internal() enrolment.Options {
	return enrolment.Options{User: g.user, Policy: g.policy, State: g.state, Expect: g.expect}
}

// caller is options for a command that answers for its caller's environment.
func (g *globals) caller(readOnly bool) scrub.Options {
	o := g.options()
	o.Environ = append([]string{}, os.Environ()...) // never nil
	o.ReadOnly = readOnly
	o.Live = append(ownOutput(), g.spared...)
	for _, flag := range g.files {
		o.Outputs = append(o.Outputs, flag.text)
	}
	o.Progress, o.Waiting = showProgress, func(why string) { remark(why) }
	return o
}

// withMachine opens the enrolment for the length of use.
func withMachine(o scrub.Options, use func(*scrub.Machine) error) error {
	m, err := scrub.Open(o)
	if err != nil {
		return err
	}
	defer m.Close()
	return use(m)
}

// starter is options for a command that starts a task's process, which inherits no variable.
func (g *globals) starter() scrub.Options {
	o := g.caller(false)
	o.Environ = nil
	return o
}

func newRoot() *cobra.Command {
	if info, ok := debug.ReadBuildInfo(); ok {
		version = cmp.Or(version, info.Main.Version)
	}
	state.Release = version
	g := &globals{}
	root := &cobra.Command{
		Use:   "scrub",
		Short: "Put a reused runner or sandbox back to its baseline, and prove it",
		Long: `scrub --verify WIPES whatever the last task left (files, processes, IPC, keys,
mounts), puts back what it changed, and then proves that nothing carried over.
It acts only on a machine that "scrub init" has enrolled, and never prompts.

Without a command or --verify, scrub shows the status and changes nothing.

Exit codes: 0 clean, 1 residue or a leak, 2 could not run or could not tell,
3 retire this machine.`,
		Example: `  sudo scrub init --user runner --workspace /srv/work   # once, while it is clean
  sudo scrub audit                                      # what did the task leave?
  sudo scrub --verify                                   # between tasks`,
		Args: refuseUnknown, SuggestionsMinimumDistance: 2,
		Version: version, SilenceErrors: true, SilenceUsage: true, DisableAutoGenTag: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&g.user, "user", "", "the task `user`; not needed when only one is enrolled")
	flags.StringVar(&g.policy, "policy", "", "the policy `file` (default /etc/scrub/USER.toml for root)")
	flags.StringVar(&g.state, "state", "", "the `folder` of the baseline and the records (default /var/lib/scrub/USER for root)")
	flags.StringVar(&g.expect, "expect", "", "refuse unless baseline and policy have this `digest`")
	addVerify(root, g)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("expect") && g.expect == "" { // most likely an unset variable
			return fault.New("give the digest that `scrub baseline show` printed", "--expect is empty, so nothing was done")
		}
		return nil
	}
	cobra.EnableCommandSorting = false
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Try it, with no set-up:", []*cobra.Command{demoCommand(g), leakcheckCommand(g), scanCommand(g), probeCommand(g)}},
		{"Set up and maintain:", []*cobra.Command{initCommand(g), baselineCommand(g), savedCommand(g), undoCommand(g), reinstateCommand(g), dismissCommand(g), uninstallCommand(g)}},
		{"Run tasks:", []*cobra.Command{serveCommand(g), runCommand(g), beginCommand(g), execCommand(g), endCommand(g), hookCommand(g), envCommand(g)}},
		{"Look, and wipe nothing unasked:", []*cobra.Command{statusCommand(g), auditCommand(g), survivorsCommand(g), logCommand(g), watchCommand(g), tuiCommand(g)}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(buildOnlyCommands()...)
	return root
}

// refuseUnknown names what a word that is no command most likely meant.
func refuseUnknown(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cure := "see `" + cmd.CommandPath() + " --help`"
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		slices.Sort(near)
		cure = "did you mean `" + cmd.CommandPath() + " " + strings.Join(near, "` or `"+cmd.CommandPath()+" ") + "`?"
	}
	if !cmd.HasParent() {
		switch args[0] {
		case "verify", "wipe", "clean":
			cure = "`scrub --verify` wipes and proves; `scrub audit` only looks"
		case "version":
			cure = "did you mean `scrub --version`?"
		}
	}
	return fault.New(cure, "there is no command %q", args[0])
}
