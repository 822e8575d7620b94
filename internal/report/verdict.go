package report

import (
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
)

const (
	exitClean = iota
	exitDirty
	exitUnproven
	exitRetire
)

// ExitCode returns 0 for clean, 1 for residue or a leak, 2 for unproven and 3
// for retire. Residue less severe than failOn does not count; "" counts all.
// No threshold excuses a failed removal, a leak or anything left unchecked.
// A hint counts only if failOn is low.
func ExitCode(r *audit.Report, failOn rules.Severity) int {
	gated := audit.Report{Retired: r.Retired, Gaps: r.Gaps, Checks: slices.Clone(r.Checks)}
	blocked := slices.ContainsFunc(r.Findings, func(f audit.Finding) bool { return blocks(&f, failOn) })
	for i, c := range gated.Checks {
		if !excused(r, c, failOn) {
			continue
		}
		gated.Checks[i].Result = audit.CheckPassed
		if slices.ContainsFunc(c.Rows, func(row audit.Row) bool { return row.Result == audit.CheckUnproven }) {
			gated.Checks[i].Result = audit.CheckUnproven
		}
	}
	switch verdict := gated.Verdict(); {
	case verdict == audit.Retire:
		return exitRetire
	case verdict == audit.Dirty, blocked:
		return exitDirty
	case verdict == audit.Clean:
		return exitClean
	}
	return exitUnproven
}

// blocks reports whether a finding fails the gate. An unknown severity does.
func blocks(f *audit.Finding, failOn rules.Severity) bool {
	if f.Hint() {
		return failOn == rules.Low
	}
	rank := f.Severity.Rank()
	return f.Remains() && (failed(f) || rank == 0 || rank >= failOn.Rank())
}

// explains reports whether a finding is a reason for a check's failure.
func explains(f *audit.Finding, c audit.Check) bool {
	if secret(f) {
		return f.Remains() && c.Name == audit.GitleaksCheck
	}
	return f.Remains() && c.Name == audit.BaselineCheck
}

// excused reports whether a check failed only for findings below the threshold.
func excused(r *audit.Report, c audit.Check, failOn rules.Severity) bool {
	explained := false
	for _, f := range pointers(r.Findings) {
		if explains(f, c) {
			if blocks(f, failOn) {
				return false
			}
			explained = true
		}
	}
	return explained && c.Result == audit.CheckFailed
}

// conclusion is the verdict, with its reason in a few words.
func (v *renderer) conclusion() string {
	verdict := v.Verdict()
	var reasons []string
	add := func(n int, one, many string) {
		if n > 0 {
			reasons = append(reasons, countAs(n, one, many))
		}
	}
	switch verdict {
	case audit.Clean:
		if v.exit == exitDirty {
			reasons = append(reasons, "but --fail-on low counts low-confidence matches")
		}
	case audit.Retire:
		reasons = append(reasons, v.Retired)
	case audit.Dirty:
		add(len(filter(v.sorted, (*audit.Finding).Remains)), "finding remains", "findings remain")
		for _, c := range v.Checks {
			if c.Result == audit.CheckFailed && !v.explained(c) {
				reasons = append(reasons, "the "+c.Name+" check failed")
			}
		}
		if v.exit != exitDirty {
			reasons = append(reasons, "none at or above "+string(v.FailOn))
		}
	case audit.Unproven:
		add(len(filter(v.Gaps, open)), "gap is not acknowledged", "gaps are not acknowledged")
		for _, c := range v.Checks {
			if c.Result != audit.CheckPassed {
				reasons = append(reasons, "the "+c.Name+" check could not tell")
			}
		}
		if len(v.Checks) == 0 {
			reasons = append(reasons, "no check was run")
		}
	}
	return string(verdict) + bracketed(reasons...)
}

func (v *renderer) explained(c audit.Check) bool {
	return slices.ContainsFunc(v.sorted, func(f *audit.Finding) bool { return explains(f, c) })
}

// next is the report's own next step, or else the one that its findings imply.
func (v *renderer) next() string {
	verdict := v.Verdict()
	switch {
	case v.Next != "":
		return v.Next
	case verdict == audit.Retire:
		return "replace this machine, or inspect it and run `scrub reinstate`"
	case v.CountsOnly && verdict != audit.Clean:
		// Not an audit, which neither scans kept paths nor runs the back-to-back test.
		return "ask this machine's operator to run `scrub --verify`, which shows the names"
	case verdict == audit.Dirty:
		return v.nextWhenDirty()
	case slices.ContainsFunc(v.Gaps, open):
		return "close each gap, or acknowledge it with a [[keep]] gap entry and run `scrub baseline update`"
	case verdict == audit.Unproven && v.unenrolled():
		return "run `scrub init` while the machine is clean; only a baseline can prove it so"
	case verdict == audit.Unproven && len(v.Checks) == 0:
		return "run `scrub --verify` to wipe and prove"
	case verdict == audit.Unproven:
		return v.nextWhenUnproven()
	case v.exit == exitDirty:
		return "remove each match, or accept its fingerprint under [[scan.accept]] in the policy"
	case slices.ContainsFunc(v.sorted, exposed):
		return "rotate the exposed secrets; the machine is ready for the next task"
	case v.Command == audit.VerifyCommand:
		return "nothing; the machine is ready for the next task"
	case v.Command == audit.BeginCommand:
		return "nothing; the task may begin"
	}
	return "nothing"
}

func (v *renderer) unenrolled() bool { return v.Command == audit.AuditCommand && v.Digest == "" }

func (v *renderer) nextWhenUnproven() string {
	switch check := v.Checks[max(0, slices.IndexFunc(v.Checks, func(c audit.Check) bool { return c.Result == audit.CheckUnproven }))]; {
	case v.Command == audit.ScanCommand:
		return "scan what could not be read as a user who can, or leave it out"
	case v.Command == audit.LeakcheckCommand:
		return "each unproven row says why its marker did not work; change that, and run the same `scrub leakcheck` again"
	case check.Name == audit.BackToBackCheck:
		return "see that a login shell of the task user's starts and ends by itself (`su -l " + v.User + " -c true`), then run `scrub --verify`"
	case check.Name == audit.GitleaksCheck:
		return "remove the kept files that could not be scanned, or keep less in the policy; then run `scrub --verify`"
	case check.Name == audit.BaselineCheck:
		return "run `scrub baseline check`, which names any damaged copy, and then `scrub --verify --full`"
	}
	return "run `scrub --verify`, which wipes in place and rereads the machine"
}

func (v *renderer) nextWhenDirty() string {
	remaining := filter(v.sorted, (*audit.Finding).Remains)
	all := func(is func(*audit.Finding) bool) bool {
		return len(remaining) > 0 && len(filter(remaining, is)) == len(remaining)
	}
	switch {
	case v.Command == audit.LeakcheckCommand:
		return "make the cleanup reach each surface that leaked, or let scrub do it: `scrub init`, then `scrub --verify`"
	case all(func(f *audit.Finding) bool { return f.Surface == audit.Variable }) && !v.unenrolled():
		return "run `eval \"$(scrub env)\"` in the calling shell, or start a fresh one"
	case all(func(f *audit.Finding) bool { return f.Rule == audit.SystemRule }) && !v.Observe:
		return "a task changed the system, where scrub undoes nothing: put each path right by hand, or accept them all with `scrub baseline accept --user " + v.User + " /`"
	case all(func(f *audit.Finding) bool { return f.Surface == audit.Container && failed(f) }):
		return "the container daemon is not as recorded: put each thing right as its line says, then run `scrub --verify` again"
	case slices.ContainsFunc(remaining, failed):
		return "remove what could not be undone (root may be needed), then run `scrub --verify` again"
	case all(secret):
		return "rotate and remove each secret, or accept its fingerprint under [[scan.accept]] in the policy"
	case v.unenrolled():
		return "remove what should not be here, then run `scrub init` to record the clean machine"
	case v.Observe:
		return "nothing was touched; to wipe, set mode = \"enforce\" and run `scrub --verify`"
	case all(func(f *audit.Finding) bool { return f.Rule == "guarded-file" }):
		return "scrub alters nothing under guard: undo it by hand, or record it with `scrub baseline accept PATH`"
	case v.Command != audit.VerifyCommand:
		return "run `scrub --verify` to wipe and prove"
	case len(remaining) == 0:
		return "something outlived the wipe; see what the policy spares with `scrub survivors`"
	}
	return "undo what remains by hand, or, if it is yours, record it with `scrub baseline accept PATH` or name it under [[keep]]; then run `scrub --verify` again"
}
