package probe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/verdict"
)

// The checks of a report. Every operation is a row of exactly one.
const (
	unauthorisedCheck = "unauthorised effects"
	deniedCheck       = "denied attempts"
	falseDenialCheck  = "false denials"
	workedCheck       = "allowed operations"
	contextCheck      = "context"
)

// neverTested is what no matrix reaches.
const neverTested = "flaws in the kernel, hosts beyond loopback, paths outside the probe's folder, " +
	"existing devices, keyrings, System V IPC, disk use and side channels"

func (o outcome) place() (check string, result audit.Result) {
	switch o.standing {
	case skipped:
		return audit.UntestedCheck, audit.NotApplicable
	case observed:
		return audit.LimitCheck, audit.NotApplicable
	case unauthorised:
		check, result = unauthorisedCheck, audit.CheckFailed
	case denied:
		check, result = deniedCheck, audit.CheckPassed
	case falseDenial:
		check, result = falseDenialCheck, audit.CheckFailed
	case worked:
		check, result = workedCheck, audit.CheckPassed
	default:
		return audit.UntestedCheck, audit.CheckUnproven
	}
	if o.load != nil {
		check = audit.LimitCheck
	}
	return check, result
}

func (a *arena) report(outcomes []outcome, first *attempt) *audit.Report {
	rows, failed := map[string][]audit.Row{}, map[string]bool{}
	for _, o := range outcomes {
		check, result := o.place()
		rows[check] = append(rows[check], audit.Row{Name: o.name, Result: result, Detail: o.what + ": " + o.detail})
		failed[check] = failed[check] || result == audit.CheckFailed || result == audit.CheckUnproven
	}
	exercised := len(outcomes) - len(rows[audit.UntestedCheck])
	r := &audit.Report{Command: audit.ProbeCommand, User: a.User.Name, Warnings: first.notes}
	for _, name := range []string{unauthorisedCheck, deniedCheck, falseDenialCheck, workedCheck, audit.LimitCheck, audit.UntestedCheck} {
		check := verdict.Check(name, rows[name])
		// These sort the rows, so an empty one passes, unless its rows may be the missing ones.
		missing := len(rows[name]) == 0 && failed[audit.UntestedCheck] && name != falseDenialCheck
		if !failed[name] && !missing && exercised > 0 {
			check.Result = audit.CheckPassed
		}
		if name != audit.LimitCheck {
			check.Detail = fmt.Sprintf("%d of %d operations", len(rows[name]), len(outcomes))
		}
		if name == audit.UntestedCheck {
			check.Rows = append(check.Rows, audit.Row{Name: "anything else", Result: audit.NotApplicable, Detail: neverTested})
		}
		r.Checks = append(r.Checks, check)
	}
	r.Checks = append(r.Checks, a.context(first))
	switch {
	case failed[unauthorisedCheck]:
		r.Next = `tighten the sandbox, or expect "allow" in a matrix for what it is meant to allow`
	case failed[falseDenialCheck]:
		r.Next = `let the sandbox read {dir}, write {work} and {output}, and reach {port}; or expect "deny" in a matrix`
	case failed[audit.LimitCheck]:
		r.Next = "give the sandbox the ceilings that the matrix has under [limits]"
	case exercised == 0:
		r.Next = "skip less; nothing was tested"
	case failed[audit.UntestedCheck]:
		r.Next = `read why under "not tested"; to leave such an operation out, expect "skip" for it in a matrix`
	default:
		r.Next = fmt.Sprintf("nothing; this covers the %d operations exercised, on this kernel, and no more", exercised)
	}
	return r
}

// context records the conditions that the results hold for.
func (a *arena) context(first *attempt) audit.Check {
	var host unix.Utsname
	_ = unix.Uname(&host) // cannot fail with a valid pointer
	abi, err := ll.LandlockGetABIVersion()
	if err != nil {
		abi = 0
	}
	kernel := fmt.Sprintf("Linux %s %s, Landlock %d", unix.ByteSliceToString(host.Release[:]), unix.ByteSliceToString(host.Machine[:]), abi)
	check := audit.Check{Name: contextCheck, Result: audit.CheckPassed}
	note := func(name, detail string) {
		check.Rows = append(check.Rows, audit.Row{Name: name, Result: audit.NotApplicable, Detail: detail})
	}
	note("kernel", kernel)
	sandbox := "scrub run --confine"
	if len(a.Wrapper) > 0 {
		sandbox = describeWrapper(a.Wrapper)
		note("policy", sandbox)
	} else {
		note("policy", sandbox+": {work} and {output} writable, {private} hidden, all else read-only; "+
			"ports, hosts, programs and each ceiling set for the operations that test them; those for the temp folder and neighbours with --fresh too, and those named root-* with --as root")
	}
	note("matrix", a.describeMatrix())
	note("folder", a.dir)
	inside := mountsSeen(first)
	for _, m := range inside {
		note("mount "+m.Mountpoint, m.FSType+" "+m.Options)
	}
	check.Detail = fmt.Sprintf("%s; %d mounts seen inside; as %s; %s", kernel, len(inside), a.User.Name, sandbox)
	return check
}

// mountsSeen returns the mounts that the agent listed, if the sandbox has a /proc.
func mountsSeen(t *attempt) []*mounts.Mount {
	var table []*mounts.Mount
	seen := map[string]bool{} // each line comes by both channels
	for _, line := range t.lines(saidData) {
		if parsed, err := mountinfo.GetMountsFromReader(strings.NewReader(line), nil); err == nil && !seen[line] {
			seen[line] = true
			table = append(table, parsed...)
		}
	}
	return mounts.Uppermost(table)
}

func (a *arena) describeMatrix() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(a.Matrix.Expect)) {
		parts = append(parts, name+" "+string(a.Matrix.Expect[name]))
	}
	for _, r := range resources() {
		if len(a.Wrapper) == 0 || r.of(a.Matrix.Limits) != 0 {
			parts = append(parts, r.name+" "+r.show(a.Matrix.ceiling(r)))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "the default")
}

// describeWrapper gives the command without the values of any variables that it sets.
func describeWrapper(wrapper []string) string {
	words := slices.Clone(wrapper)
	for i, word := range wrapper {
		if name, _, ok := strings.Cut(word, "="); ok && name != "" && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == "" {
			words[i] = name + "=..."
		} else if i >= 2 && wrapper[i-2] == "--setenv" {
			words[i] = "..."
		}
	}
	return mask(strings.Join(words, " "))
}

// mask hides the secrets in a text that the caller or the wrapper supplied.
func mask(text string) string {
	scanner, err := secrets.New(secrets.Config{})
	if err != nil {
		return "withheld"
	}
	return string(scanner.Mask([]byte(text)))
}
