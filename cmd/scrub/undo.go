package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/scrub"
)

// undoer is one call of `scrub undo`.
type undoer struct {
	scrub.UndoOptions
	turn
	yes, list, accept bool
}

func undoCommand(g *globals) *cobra.Command {
	var u undoer
	cmd := &cobra.Command{
		Use:   "undo [RUN] [PATH...]",
		Short: "Bring back what a scrub has set aside",
		Long: `A scrub sets aside whatever may not be a task's, and a failed task's files. This
puts them back, with their owners, modes, times and attributes: all that RUN
holds, or only the PATHs. Without RUN it takes the newest that holds them.

It asks before it replaces anything newer, and sets that aside in turn. The next
scrub sets all of it aside again, unless --accept has recorded it.

Exit codes: 0 done, 1 something was left out, 2 could not run.`,
		Example: `  sudo scrub undo --list
  sudo scrub undo --accept /home/runner/backup
  sudo scrub undo 42 --to /root/failed-build`,
	}
	flags := cmd.Flags()
	flags.StringVar(&u.To, "to", "", "copy into this `folder` instead, with the run's outputs")
	flags.BoolVarP(&u.yes, "yes", "y", false, "replace what is in the way, and do not ask")
	flags.BoolVar(&u.list, "list", false, "only show what is held")
	flags.BoolVar(&u.accept, "accept", false, "also record what comes back, so that every later task has it")
	u.addFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("to", "list", "accept")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && (args[0] == "last" || args[0] != "" && strings.Trim(args[0], "0123456789") == "") {
			u.Run, args = args[0], args[1:]
		}
		u.Paths = args
		if flags.Changed("to") && u.To == "" {
			return fault.New("name a folder; a variable may be unset", "--to is empty, so nothing was done")
		}
		switch {
		case u.list:
			return withMachine(g.caller(true), u.show)
		case u.To != "":
			return withMachine(g.caller(true), func(m *scrub.Machine) error { return u.undo(cmd, m) })
		}
		return u.take(cmd, g, func(m *scrub.Machine) error { return u.undo(cmd, m) })
	}
	return cmd
}

func (u *undoer) show(m *scrub.Machine) error {
	all, err := m.Held(u.Run, u.Paths...)
	if err == nil && len(all) == 0 {
		say("Nothing is held.")
	}
	showHeld(all)
	return err
}

func showHeld(all []scrub.HeldPath) {
	for i, h := range all {
		if i == 0 || h.Run != all[i-1].Run || h.Whose != all[i-1].Whose {
			say("Run %s, at %s; %s:", cmp.Or(h.Run, "unfinished"), h.At.Local().Format(time.DateTime), report.Whose(h.Whose))
		}
		say("  %s (%s)", h.Path, heldText(h))
	}
}

func heldText(h scrub.HeldPath) string {
	switch {
	case h.Kind == "absence":
		return "it had been deleted"
	case h.Kind == "attributes":
		return "its owner, mode or attributes"
	case h.Files > 0:
		return fmt.Sprintf("files: %d, %s", h.Files, report.Size(h.Bytes))
	}
	return report.Size(h.Bytes)
}

func (u *undoer) undo(cmd *cobra.Command, m *scrub.Machine) error {
	u.Replace = func(path string) (bool, error) {
		err := confirm(cmd, u.yes, redact.Line(path)+" has changed since. Set it aside, and put the held one there?")
		if errors.Is(err, errDeclined) {
			return false, nil
		}
		return err == nil, err
	}
	r, err := m.Undo(cmd.Context(), u.UndoOptions)
	if r == nil {
		return err
	}
	u.tell(r)
	recordable := slices.DeleteFunc(slices.Clone(r.Done), func(path string) bool { return slices.Contains(r.Lasting, path) })
	switch {
	case err != nil || !u.accept || len(recordable) == 0:
	case r.Mixed && u.yes:
		err = fault.New("run `scrub --verify`, and then this again", "other changes lie among what has come back, so nothing was recorded")
	default:
		err = acceptPaths(cmd, m, recordable, u.yes)
	}
	if errors.Is(err, errDeclined) {
		err = fault.New("`scrub baseline accept PATH` records one", "not confirmed, so what has come back is not recorded, and the next scrub sets it aside again")
	}
	if err == nil && len(r.Failed)+len(r.InTheWay) > 0 {
		return exitCode(exitResidue)
	}
	return err
}

func (u *undoer) tell(r *scrub.UndoResult) {
	if len(r.Done) > 0 && u.To != "" {
		say("Copied from run %s into %s:", r.Run, u.To)
	} else if len(r.Done) > 0 {
		say("Brought back from run %s:", r.Run)
	}
	for _, path := range r.Done[:min(len(r.Done), logLines)] {
		say("  %s", path)
	}
	if more := len(r.Done) - logLines; more > 0 {
		say("  and %d more", more)
	}
	for _, path := range slices.Sorted(maps.Keys(r.Failed)) {
		remark(path + " could not be brought back: " + r.Failed[path].Error())
	}
	cure := "--yes sets that aside, and --to DIR copies the held one"
	if u.To != "" {
		cure = "name an empty folder"
	}
	for _, path := range r.InTheWay {
		remark("something else lies at " + path + ", and was left alone; " + cure)
	}
	if r.Aside != "" {
		say("What lay in the way is set aside; `scrub undo %s` brings it back.", r.Aside)
	}
	for _, path := range r.Lasting {
		say("%s is the runner's registration, so it lasts. A task may have written it: look before you start the runner.", path)
	}
	if len(r.Done) == len(r.Lasting) || u.To != "" || u.accept {
		return
	}
	what := "this"
	if len(r.Lasting) > 0 {
		what = "the rest"
	}
	say("The next scrub sets %s aside again. To make it last, run `scrub baseline accept PATH`, or name it under [[keep]] in the policy.", what)
	if r.Tasks {
		say("Some of it may be a task's work, so look before you do.")
	}
}
