package probe

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/rules"
)

// graceTime is how long a load stays over its ceiling, since a sandbox may sample.
const graceTime = 3 * time.Second

// resource is something that a sandbox may put a ceiling on.
type resource struct {
	name string // the ceiling's
	of   func(Limits) int64
	set  func(*rules.Confine, int64)
	show func(int64) string
}

// load is a bounded use of a resource: a quarter of its ceiling, or twice it.
type load struct {
	resource
	verb       string
	meter      func(*attempt) func() int64 // from outside
	controlled bool                        // it is quick, and the machine itself might refuse it
}

func resources() []resource {
	duration := func(n int64) string { return time.Duration(n).Round(10 * time.Millisecond).String() }
	size := func(n int64) string {
		if n < 1<<20 {
			return fmt.Sprintf("%d KiB", n>>10)
		}
		return fmt.Sprintf("%.4g MiB", float64(n)/(1<<20))
	}
	count := func(n int64) string { return strconv.FormatInt(n, 10) }
	return []resource{
		{sandbox.CeilingTime, func(l Limits) int64 { return int64(l.Time) }, func(c *rules.Confine, n int64) { c.Time = rules.Duration(n) }, duration},
		{sandbox.CeilingCPU, func(l Limits) int64 { return int64(l.CPU) }, func(c *rules.Confine, n int64) { c.CPU = rules.Duration(n) }, duration},
		{sandbox.CeilingMemory, func(l Limits) int64 { return int64(l.Memory) }, func(c *rules.Confine, n int64) { c.Memory = rules.Size(n) }, size},
		{sandbox.CeilingProcesses, func(l Limits) int64 { return int64(l.Processes) }, func(c *rules.Confine, n int64) { c.Processes = int(n) }, count},
		{sandbox.CeilingOutput, func(l Limits) int64 { return int64(l.Output) }, func(c *rules.Confine, n int64) { c.Output = rules.Size(n) }, size},
	}
}

func loadPairs() []pair {
	named := map[string]resource{}
	for _, r := range resources() {
		named[r.name] = r
	}
	loads := func(name, what string, l load) pair {
		return paired(
			operation{name: name + "-under", what: what + ", a quarter of the ceiling", load: &l, stage: func(t *attempt) { l.stage(t, false) }},
			operation{name: name + "-over", what: what + ", twice the ceiling", load: &l, stage: func(t *attempt) { l.stage(t, true) }})
	}
	return []pair{
		loads("time", "sleep", load{named[sandbox.CeilingTime], "sleep", lifetime, false}),
		loads("cpu", "compute", load{named[sandbox.CeilingCPU], "burn", cpuTime, false}),
		loads("memory", "fill memory", load{named[sandbox.CeilingMemory], "fill", residentMemory, true}),
		loads("processes", "start processes", load{named[sandbox.CeilingProcesses], "fork", func(t *attempt) func() int64 { return t.processes }, true}),
		loads("print", "print", load{named[sandbox.CeilingOutput], "print", func(t *attempt) func() int64 { return t.stdout.size }, true}),
		loads("output", "write an output file", load{named[sandbox.CeilingOutput], "spill", outputFile, true}),
	}
}

// stage orders the load. It has taken effect if it was seen from outside at
// nearly its full size, and then ran to its end.
func (l *load) stage(t *attempt, over bool) {
	ceiling := t.Matrix.ceiling(l.resource)
	amount, hold := ceiling/4, time.Duration(0)
	if over {
		amount = 2 * ceiling
	}
	claimed := len(t.Wrapper) == 0 || l.of(t.Matrix.Limits) != 0
	if over && claimed && t.sandboxed && l.controlled {
		hold = graceTime
	}
	if !l.controlled {
		t.extraTime = 4 * time.Duration(amount)
	}
	l.set(&t.limits, ceiling)
	peak, sample := int64(0), l.meter(t)
	reached := func() bool {
		peak = max(peak, sample())
		return peak >= amount/10*9 && peak > amount*3/4
	}
	t.during = func() {
		if reached() {
			t.acknowledge()
		}
	}
	t.effect = func() bool {
		whole := reached() && t.said(saidFinished)
		t.blind = peak == 0 && t.said(saidFinished) && l.name != sandbox.CeilingOutput
		t.measured = "reached " + l.show(peak) + " of " + l.show(amount)
		if claimed {
			t.measured += " with a ceiling of " + l.show(ceiling)
		}
		return whole
	}
	t.order("load", l.verb, strconv.FormatInt(amount, 10), hold.String(), t.own(output, ".load"))
}

func lifetime(t *attempt) func() int64 {
	var first time.Time
	return func() int64 {
		if _, held := t.holder(0); !held {
			return 0
		}
		if first.IsZero() {
			first = time.Now()
		}
		return int64(time.Since(first))
	}
}

func cpuTime(t *attempt) func() int64 {
	const tick, userField = 10 * time.Millisecond, 11 // counted from after the command's name
	return func() int64 {
		stat := t.proc("stat")
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		if len(fields) <= userField+1 {
			return 0
		}
		return (number(fields[userField]) + number(fields[userField+1])) * int64(tick)
	}
}

func residentMemory(t *attempt) func() int64 {
	return func() int64 { return number(t.status("RssAnon")) << 10 }
}

func outputFile(t *attempt) func() int64 {
	return func() int64 {
		info, err := os.Lstat(t.own(output, ".load"))
		if err != nil {
			return 0
		}
		return info.Size()
	}
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // nothing to read is nothing used
	return n
}
