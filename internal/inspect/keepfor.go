package inspect

import (
	"fmt"
	"os"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/surface/unit"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

// KeepFor returns the narrowest policy entry that lets a finding stay.
// Glob characters in a name match only themselves. It changes nothing.
func KeepFor(f audit.Finding, scan rules.Scan, why string) (rules.Keep, error) {
	keep, name := rules.Keep{Why: why}, pattern.Quote(f.Name)
	var unitName, variable string
	switch f.Surface {
	case audit.Service:
		unitName, variable = daemon.Named(f.Identity)
	case audit.Unit:
		unitName, variable = unit.Named(f.Identity)
	}
	switch {
	case f.Fingerprint != "":
		return keep, fault.New("add its fingerprint to [[scan.accept]]", "a kept path is still scanned, so a secret cannot be kept")
	case namesPath(f):
		keep.Path = plainly.Replace(name)
	case f.Surface == audit.Mount:
		keep.Mount = plainly.Replace(name)
	case f.Surface == audit.Variable:
		keep.Variable = name
	case f.Surface == audit.Container:
		keep.Container = name
	case unitName != "":
		keep.Unit = pattern.Quote(unitName)
	case variable != "":
		keep.Variable = pattern.Quote(variable)
	case f.Surface == audit.Process:
		return keepProcess(f, scan, keep)
	default:
		return keep, fault.New("scrub it or accept it", "no [[keep]] entry can name it")
	}
	return keep, nil
}

// keepProcess names the arguments too, or keeping one script would keep all that
// its interpreter runs. An argument that looks secret becomes a wildcard.
func keepProcess(f audit.Finding, scan rules.Scan, keep rules.Keep) (rules.Keep, error) {
	program, args, err := commandOf(f)
	if err != nil {
		return keep, err
	}
	if _, err := os.Stat(program); err != nil {
		return keep, fault.New("scrub it", "its program is no longer on disk: %w", err)
	}
	mask, err := redact.New(scan, false)
	if err != nil {
		return keep, err
	}
	keep.Process = program
	for i, shown := range mask.Arguments(args) {
		glob := "*"
		if shown == args[i] {
			glob = pattern.Quote(shown)
		}
		keep.Args = append(keep.Args, glob)
	}
	return keep, nil
}

// commandOf returns what the very process of a finding runs, unmasked.
func commandOf(f audit.Finding) (program string, args []string, err error) {
	var p proc.Process
	if _, err := fmt.Sscan(f.Identity, &p.PID, &p.Start); err != nil {
		return "", nil, fault.New("audit again", "%q identifies no process", f.Identity)
	}
	program, args, err = process.Command(p)
	switch {
	case !p.Alive():
		return "", nil, fault.New("audit again", "the process has ended")
	case err != nil:
		return "", nil, fmt.Errorf("cannot tell which program it runs: %w", err)
	}
	return program, args, nil
}

// plainly keeps a real name from looking like a slip in a policy.
var plainly = strings.NewReplacer("$", "[$]", "%", "[%]", "~", "[~]", ",", "[,]")
