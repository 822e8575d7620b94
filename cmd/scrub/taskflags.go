package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/scrub"
)

// addLabels adds the flags that begin, run and serve share.
func addLabels(cmd *cobra.Command, o *scrub.Task) {
	flags := cmd.Flags()
	flags.StringVar(&o.Repository, "repository", "", "the task's repository, a `label` for the reuse policy")
	flags.StringVar(&o.Team, "team", "", "the task's team, a `label` for the reuse policy")
	flags.StringVar(&o.Trust, "trust", "", "the task's trust level, a `label` for the reuse policy")
	flags.BoolVar(&o.SaveWarm, "save-warm", false, "if the task succeeds, save its warm folders for tasks with the same labels")
	flags.Var(&checked{set: func(text string) error {
		key, value, _ := strings.Cut(text, "=")
		if key == "" || value == "" {
			return errors.New("write KEY=VALUE")
		}
		o.More = o.More.With(map[string]string{key: value})
		return nil
	}}, "label", "add `KEY=VALUE` to the receipt's labels; may be repeated")
}

// addCommandFlags adds those that run and exec share.
func addCommandFlags(cmd *cobra.Command, o *scrub.RunOptions) {
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.Dir, "dir", "", "start in this `folder` (default: here, if the task user may be)")
	flags.StringArrayVar(&o.Env, "env", nil, "pass on the variable `NAME`, or set NAME=VALUE")
	flags.StringArrayVar(&o.Secrets, "secret", nil, "pass on the variable `NAME`, or a dummy if it has a [[broker]], and revoke its token as [[revoke]] says")
	flags.DurationVar(&o.Timeout, "timeout", 0, "end the command after this long, such as 30m")
	flags.BoolVar(&o.NoWatch, "no-watch", false, "keep no journal")
	flags.StringArrayVar(&o.Tripwires, "tripwire", nil, "record in the receipt whether this `path` is opened")
	flags.BoolVar(&o.Capture, "capture", false, "also save standard output and error with the run")

	flags.BoolVar(&o.Confine, "confine", false, "bound the command's files, network, privileges and resources")
	flags.StringArrayVar(&o.Bounds.Hosts, "allow", nil, "confine, and allow connections to `HOST:PORT` or *.DOMAIN:PORT")
	flags.BoolVar(&o.ObserveHosts, "observe-hosts", false, "confine, allow any public host, and propose a list of those used")
	flags.StringArrayVar(&o.Bounds.Hide, "hide", nil, "confine, and hide this `path`")
	flags.Var(nameFlag(&o.As), "as", "confine, and be this `account` of a fresh view, such as root; the machine stays out of reach")
	flags.IntVar(&o.Bounds.Processes, "processes", 0, "confine, with at most this `many` processes")
	for _, ceiling := range []struct {
		name, usage string
		set         func([]byte) error
	}{
		{"cpu", "this `much` processor time, such as 10m", o.Bounds.CPU.UnmarshalText},
		{"memory", "this `much` memory, such as 4GiB", o.Bounds.Memory.UnmarshalText},
		{"max-output", "this `much` output, such as 100MiB", o.Bounds.Output.UnmarshalText},
	} {
		flags.Var(&checked{set: func(text string) error { return ceiling.set([]byte(text)) }}, ceiling.name, "confine, with at most "+ceiling.usage)
	}
}

// remarkOnTask says what a person at the terminal should not miss in a receipt.
func remarkOnTask(result scrub.RunResult, observedHosts bool) {
	receipt := result.Receipt
	if receipt.Ceiling != "" || result.Code == scrub.ExitTimeout && receipt.CutOff != "" {
		remark("the task was stopped: " + receipt.CutOff)
	}
	for _, wire := range receipt.Tripwires {
		remark("the task opened the tripwire " + wire)
	}
	var refused, failed, proposed []string
	for _, c := range receipt.Connections {
		if c.Refused > 0 {
			refused = append(refused, c.Destination)
		}
		if c.Failed > 0 && c.Allowed == 0 {
			failed = append(failed, "no connection to "+c.Destination+": "+c.Why)
		}
		if strings.Contains(c.Destination, ":") && !strings.HasSuffix(c.Destination, "/udp") { // a look-up has no port, and no list allows UDP
			proposed = append(proposed, strconv.Quote(c.Destination))
		}
	}
	for _, line := range failed[:min(len(failed), logLines)] {
		remark(line)
	}
	if len(refused) > 0 {
		remark("refused connections to " + strings.Join(refused[:min(len(refused), logLines)], ", "))
	}
	for _, b := range receipt.Brokered {
		if b.Refused+b.Failed > 0 {
			remark("broker: " + brokerText(b))
		}
	}
	if observedHosts {
		remark("to allow just what it asked for, put under [confine]: hosts = [" + strings.Join(proposed, ", ") + "]")
	}
	for _, saved := range savedFiles(receipt) {
		if saved.name != "diff" {
			remark(saved.name + ": " + outputsText(receipt.Run, saved.Outputs))
		}
	}
}

func remarkOnLacks(receipt *audit.Receipt) {
	for _, lack := range receipt.Incomplete {
		remark("the receipt is incomplete: " + lack)
	}
}

type saved struct {
	name string
	*audit.Outputs
}

func savedFiles(r *audit.Receipt) []saved {
	all := []saved{{"outputs", r.Outputs}, {"diff", r.Diff}, {"collected", r.Collected}, {"captured", r.Captured}}
	return slices.DeleteFunc(all, func(s saved) bool { return s.Outputs == nil })
}

// nameFlag refuses an empty name, with which the task would run as if the flag were not there.
func nameFlag(name *string) *checked {
	return &checked{set: func(text string) error {
		if text == "" {
			return errors.New("it needs a name; a variable may be unset")
		}
		*name = text
		return nil
	}}
}

func addDiskFlag(cmd *cobra.Command, limit *rules.Size) {
	cmd.Flags().Var(&checked{set: func(text string) error {
		err := limit.UnmarshalText([]byte(text))
		if err == nil && *limit == 0 { // the task would run as if the flag were not there, and so in place
			return errors.New("it must be more than 0; for the default, give --fresh instead")
		}
		return err
	}}, "disk", "give the task a view in which it may write this `much`, such as 10GiB")
}
