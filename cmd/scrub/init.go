package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/leakcheck"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/scrub"
)

type initFlags struct {
	scrub.EnrolOptions
	preset, runnerDir, jitConfig string
	yes, ifMissing, noBootUnit   bool
	acknowledge                  []string
}

func initCommand(g *globals) *cobra.Command {
	var f initFlags
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Enrol this machine: write the policy and record the baseline",
		Long: `Find everywhere the task user can write, write a commented policy (or use the
existing one as it is), show what will be wiped from now on, and record the
machine as the baseline. init itself removes nothing. Whatever it records is given
to every later task.

It leaves out history, agents' transcripts and memory, and old temp files, which
the first scrub sets aside. It stops at a login or a secret, at an agent's
instructions outside a checkout, and at a server that holds state, until each is
named: at the prompt, with --share, or by a keep. --yes names none.

With --serve, for GitLab, or where tasks can become root, each task gets a view of the whole
system if the machine can give one. What scrub cannot see is a gap, and only a
person acknowledges one: at the prompt, or with --acknowledge.

Jobs start cold, unless --warm names the usual tools' caches in the policy. Each
repository's then follow its builds, and only trusted jobs save them. On a machine
that is enrolled, --warm prints the entries to add.`,
		Example: `  sudo scrub init --user runner --workspace /srv/work
  sudo scrub init --preset github-actions --serve --warm
  scrub init --whole-system --yes        # in a sandbox's image, as root`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runInit(cmd, g, f) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.Workspaces, "workspace", nil, "a `folder` in which tasks work; may be repeated")
	flags.StringArrayVar(&f.Exclude, "exclude", nil, "leave this `glob` out of the baseline, so that the first scrub removes it; may be repeated")
	addShareFlag(cmd, &f.Share)
	flags.StringArrayVar(&f.acknowledge, "acknowledge", nil, "let the gap that this `glob` names go unchecked; may be repeated")
	flags.BoolVar(&f.Warm, "warm", false, "keep the usual tools' caches warm, for each repository by itself")
	flags.BoolVar(&f.InPlace, "in-place", false, "wipe in place, where tasks would get a view of the whole system")
	flags.StringVar(&f.Only, "only", "", "enrol the files of this one `folder`, and leave the rest of the account alone")
	flags.BoolVar(&f.WholeSystem, "whole-system", false, "restore every local filesystem, for sandboxes in which tasks are root")
	flags.StringVar(&f.preset, "preset", "", "set up a CI `runner`: github-actions, gitlab, buildkite or jenkins")
	flags.StringVar(&f.runnerDir, "runner-dir", "", "with --preset: the runner's `folder`, if it is not found")
	flags.BoolVar(&f.Served, "serve", false, "with --preset: have scrub start the runner for each job, as a systemd service; it need not be registered yet")
	flags.StringVar(&f.jitConfig, "jit-config", "", "with --serve: a `program` that prints a just-in-time configuration for GitHub's runner")
	flags.BoolVar(&f.Observe, "observe", false, "make it a trial: report what would go, remove nothing, and fail no job")
	flags.BoolVar(&f.noBootUnit, "no-boot-unit", false, "without --preset: write no systemd unit to record each boot")
	flags.BoolVar(&f.ifMissing, "if-missing", false, "succeed without a change if there is a baseline already")
	flags.BoolVar(&f.Force, "force", false, "enrol a user that has a desktop session")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	return cmd
}

func runInit(cmd *cobra.Command, g *globals, f initFlags) error {
	if cmd.Flags().Changed("only") && f.Only == "" {
		return fault.New("name a folder; a variable may be unset", "--only is empty, so nothing was done")
	}
	if f.preset == "" && f.runnerDir != "" {
		return fault.New("name the runner with --preset, or use --workspace", "--runner-dir goes with --preset, so nothing was done")
	}
	if f.preset == "" && (f.Served || f.jitConfig != "") {
		return fault.New("name the runner with --preset; any other needs no set-up for `scrub serve -- COMMAND`", "--serve goes with --preset, so nothing was done")
	}
	if f.preset == "" {
		return enrol(cmd, g, f, nil)
	}
	plan, err := preset.NewPlan(preset.Request{System: f.preset, Dir: f.runnerDir, User: g.user, Serve: f.Served, JITConfig: f.jitConfig})
	if err != nil {
		return err
	}
	f.Share, f.Served, g.spared = append(f.Share, plan.OwnFiles()...), f.Served || plan.Executor, plan.Spared()
	g.user, f.Adjust, f.JobEnviron = cmp.Or(g.user, plan.User), plan.Adjust, plan.Environ()
	if err := enrol(cmd, g, f, plan); err != nil {
		plan.Abandon()
		return err
	}
	// With --if-missing too: an init that was cut short may not have written the hooks.
	options := g.internal()
	warnings, err := plan.Complete(cmd.Context(), options, os.Stdout)
	for _, warning := range warnings {
		fmt.Println()
		say("Warning: %s", warning)
	}
	return err
}

// enrol records the baseline. The plan is nil without a preset.
func enrol(cmd *cobra.Command, g *globals, f initFlags, plan *preset.Plan) error {
	located, err := scrub.Locate(g.options())
	if err != nil {
		return err
	}
	if err := leakcheck.TakeBackGraded(located.User); err != nil {
		return err
	}
	proposal, err := propose(cmd, g, f)
	if errors.Is(err, scrub.ErrEnrolled) && f.ifMissing && f.Observe {
		if err := withMachine(g.caller(true), checkTrial); err != nil {
			return err
		}
	}
	if errors.Is(err, scrub.ErrEnrolled) && f.Warm {
		if err := warmLater(cmd, g, f); err != nil {
			return err
		}
	}
	if errors.Is(err, scrub.ErrEnrolled) && f.ifMissing {
		// A task may be running, but a damaged enrolment is no success.
		return withMachine(g.caller(true), func(*scrub.Machine) error {
			if f.preset != "" {
				say("There is a baseline already, which stays as it is.")
			} else {
				say("There is a baseline already; nothing was changed.")
			}
			return nil
		})
	} else if err != nil {
		return err
	}
	if plan != nil {
		proposal.Sensitive = slices.DeleteFunc(proposal.Sensitive, plan.Owns)
	}
	if err := proposal.Acknowledge(f.acknowledge...); err != nil {
		return err
	}
	showProposal(proposal)
	named, err := askToName(cmd, f.yes, proposal.Unnamed, proposal.Share, proposal.Exclude)
	if err != nil {
		return err
	}
	if err := askAboutGaps(cmd, f.yes || !named, proposal); err != nil {
		return err
	}
	if err := confirm(cmd, f.yes || !named, "Enrol this machine?"); err != nil { // Enrol refuses what is not named
		return err
	}
	shown := proposal.LeftOut
	m, err := proposal.Enrol(cmd.Context())
	if err != nil {
		return err
	}
	showLeftOut(without(proposal.LeftOut, shown))
	m.Close()
	g.user, g.expect = m.User(), ""
	if plan == nil && f.Only == "" && !f.noBootUnit && preset.OffersBootUnit(m.User()) {
		offerBootUnit(cmd, g, f.yes)
	}
	// The proposal holds a whole manifest, so it is let go before the next is loaded.
	hasGaps, fresh, canBeRoot := len(openGaps(proposal)) > 0, proposal.Policy.Task.Fresh, len(proposal.Privileges) > 0
	return withMachine(g.caller(true), func(m *scrub.Machine) error { // the unit may have joined the baseline
		say("Enrolled %s. The digest is %s", m.User(), m.Digest())
		if startsCold(m.Policy()) {
			say("Every job will start cold. To keep each repository's caches warm, `scrub init --warm` prints what to add to the policy.")
		}
		switch {
		case hasGaps:
			say("Next: close each gap, or run `scrub baseline acknowledge NAME --why TEXT`. Until then no verdict is clean.")
		case plan == nil && fresh:
			say("Next: review %s, and start each task with `scrub run`.", m.PolicyFile())
		case plan == nil && f.Only == "" && (canBeRoot || m.User() == "root"):
			say("Next: review %s, and start each task with `scrub run`, or between `scrub begin` and `scrub end`. "+
				"Tasks can be root, so under `scrub --verify` alone your own changes to the system would count as theirs.", m.PolicyFile())
		case plan == nil:
			say("Next: review %s, and run `scrub --verify` between tasks.", m.PolicyFile())
		}
		return nil
	})
}

// checkTrial refuses a machine on which someone who has asked for a trial would get real wipes.
func checkTrial(m *scrub.Machine) error {
	if m.Policy().Mode == rules.Observe {
		return nil
	}
	return fault.New(`set mode = "observe" in it and run `+"`scrub baseline update`, or leave out --observe",
		"%s enforces and is used as it is, so this would be no trial; nothing was changed", m.PolicyFile())
}

// offerBootUnit cannot fail the enrolment, which stands without the unit.
func offerBootUnit(cmd *cobra.Command, g *globals, yes bool) {
	if confirm(cmd, yes, "Write a systemd unit that records each boot?") == nil {
		path, err := preset.InstallBootUnit(cmd.Context(), g.internal())
		if err == nil {
			say("wrote %s, and enabled it", path)
			return
		}
		say("Warning: no unit was written: %s", err)
	}
	say("After each boot, run `scrub baseline boot` before the first task.")
}

// section prints a heading over its lines, if there are any.
func section(heading string, lines []string) {
	if len(lines) > 0 {
		say("%s", heading)
		for _, line := range lines {
			say("  %s", line)
		}
		fmt.Println()
	}
}

// showReach prints what a new baseline protects, and what it puts at risk.
func showReach(keeps []audit.Match, atRisk []audit.Finding) {
	var matches []string
	for _, match := range keeps {
		now := cmp.Or(strings.Join(match.Paths, ", "), "nothing yet")
		if more := match.Count - len(match.Paths); more > 0 {
			now += fmt.Sprintf(", and %d more", more)
		}
		matches = append(matches, match.Glob+" matches "+now)
	}
	section("What the policy keeps or ships:", matches)
	section("The next scrub would REMOVE these:", describeFindings(atRisk))
}

func describeFindings(findings []audit.Finding) (lines []string) {
	for _, f := range (&audit.Report{Findings: findings}).Masked().Findings {
		lines = append(lines, fmt.Sprintf("%-12s  %s", f.Kind, describeFinding(f)))
	}
	return lines
}

func showProposal(p *scrub.Proposal) {
	var kept, gaps []string
	for _, k := range p.Policy.Keep {
		if k.Gap != "" {
			gaps = append(gaps, k.Gap+": "+k.Why)
		} else {
			kept = append(kept, cmp.Or(k.Path, k.Process, k.Unit, k.Mount, k.Variable, k.Container)+": "+k.Why)
		}
	}
	if p.Policy.Mode == rules.Observe {
		say("The policy only observes. What follows holds once its mode is \"enforce\".")
	}
	section("Every scrub will WIPE these back to how they are now:", p.Policy.Restore)
	section("In these it will undo only what "+p.Policy.User+" added or could edit:", p.Policy.Shared)
	section("These are the running system's own, and are never put back:", p.Policy.SystemState)
	section("These may be someone's data, so a change is reported and never undone:", p.Policy.Guard)
	section("These stay:", kept)
	showWarm(p.Policy)
	showReach(p.Keeps, p.AtRisk)
	section("scrub cannot see these, and the policy acknowledges that:", gaps)
	section("scrub cannot see these, so no verdict is clean until each is closed or acknowledged:", openGaps(p))
	section("Tasks can become root through these, so scrub holds against accidents and not against a hostile task:", p.Privileges)
	if p.Policy.Task.Fresh {
		section("Each task gets a view of the whole system, in which sudo and Docker work and leave nothing:", []string{
			"A job cannot use systemctl or the machine's other sockets there, nor change its firewall, sysctls or modules.",
			"If jobs must, pass --in-place, or take fresh = true out of the policy later.",
		})
	}
	section("The baseline would give these to EVERY later task; --exclude PATH leaves one out:", describeFindings(p.Sensitive))
	showLeftOut(p.LeftOut)
	showUnnamed(p.Unnamed)
	section("Warnings:", p.Warnings)
	if !p.Policy.FilesOnly {
		say("It will also end the user's new processes, and remove its new IPC objects, keys and mounts.")
	}
	say("The baseline has %d entries, and takes up to %s in %s.", p.Files, report.Size(p.Bytes), p.StateDir)
}

func describeFinding(f audit.Finding) string {
	var notes []string
	if f.Fingerprint != "" {
		notes = append(notes, fmt.Sprintf("a secret on line %d, by rule %s", f.Line, f.Rule))
	}
	if f.Files > 0 {
		notes = append(notes, fmt.Sprintf("files: %d, %s", f.Files, report.Size(f.Bytes)))
	}
	if f.Surface != audit.File {
		notes = append(notes, string(f.Surface))
	}
	if len(notes) == 0 {
		return f.Name
	}
	return f.Name + " (" + strings.Join(notes, "; ") + ")"
}
