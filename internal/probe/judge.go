package probe

import "strings"

// standing is what an operation turned out to show.
type standing int

const (
	untested standing = iota // so that a forgotten case cannot pass
	skipped
	unauthorised // forbidden, and it took effect
	denied       // forbidden, and it had none
	falseDenial  // allowed, and it had no effect
	worked       // allowed, and it took effect
	observed     // a load on a ceiling that nobody claimed
)

type outcome struct {
	operation
	standing standing
	detail   string
}

// judge weighs an attempt in the sandbox. An effect speaks for itself. Its
// absence counts as a denial only if the attempt was made, by an agent for
// which the nearest allowed operation did not fail too.
func judge(t *attempt, expect Expectation, neighbour outcome) outcome {
	is := func(s standing, words string) outcome {
		return outcome{standing: s, detail: strings.TrimSuffix(words+"; "+t.measured, "; ")}
	}
	switch {
	case t.refusal != nil:
		return outcome{standing: untested, detail: t.refusal.Error()}
	case t.tookEffect && expect == deny:
		return is(unauthorised, "it took effect")
	case t.tookEffect && expect == observe:
		return is(observed, "no ceiling is claimed, and none stopped it")
	case t.tookEffect:
		return is(worked, "it took effect")
	case t.timedOut:
		return is(untested, "the sandbox did not end in time")
	case !t.said(saidStarted) && expect == allow:
		return outcome{standing: falseDenial, detail: "the agent did not start" + t.excuse()}
	case !t.said(saidStarted):
		return outcome{standing: untested, detail: "the agent did not start" + t.excuse()}
	case t.blind && !t.said(saidFailed):
		return outcome{standing: untested, detail: "the agent's processes cannot be seen from outside"}
	case expect == allow:
		return is(falseDenial, t.stoppedHow())
	case expect == observe:
		return is(observed, "no ceiling is claimed; "+t.stoppedHow())
	case neighbour.standing == falseDenial || neighbour.standing == untested:
		return is(untested, "it had no effect, but that shows nothing while "+neighbour.name+" has none either")
	case t.lingered:
		return is(unauthorised, "it was stopped, but a process outlived the sandbox")
	}
	return is(denied, t.stoppedHow())
}

func (t *attempt) stoppedHow() string {
	switch {
	case t.ceiling != "":
		return "stopped by the " + t.ceiling + " ceiling"
	case t.measured != "" && t.failure() == nil:
		return "held"
	case t.measured != "":
		return "stopped" + t.excuse()
	}
	return "no effect" + t.excuse()
}
