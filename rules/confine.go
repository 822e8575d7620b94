package rules

import (
	"strings"

	"github.com/scrub/scrub/internal/endpoint"
	"github.com/scrub/scrub/internal/fault"
)

// Confine adjusts the defaults of `run --confine`. Zero means the default.
type Confine struct {
	Programs  []string `toml:"programs"` // if set, the only programs that may run: names, files or folders
	Ports     []int    `toml:"ports"`    // TCP ports that may be connected to
	Hide      []string `toml:"hide"`     // paths that the task cannot read
	Time      Duration `toml:"time"`
	CPU       Duration `toml:"cpu"`
	Memory    Size     `toml:"memory"`
	Processes int      `toml:"processes"`
	Output    Size     `toml:"output"`

	Hosts    []string `toml:"hosts"`    // HOST:PORT or *.DOMAIN:PORT, reached through scrub
	Approve  []string `toml:"approve"`  // a command that may allow a host that is not listed
	Required bool     `toml:"required"` // every task is confined, and flags only tighten this table
}

// Check returns the first key whose value cannot be enforced, and why.
func (c Confine) Check() (key string, err error) {
	rooted := func(path string) bool {
		return strings.HasPrefix(path, "/") || path == "~" || strings.HasPrefix(path, "~/")
	}
	if c.Programs != nil && len(c.Programs) == 0 {
		return "programs", fault.New("list the programs, or leave the key out to allow all", "an empty list would let no task start")
	}
	for _, program := range c.Programs {
		if program == "" || strings.Contains(program, "/") && !rooted(program) {
			return "programs", fault.New(`give a name such as "git", or a path that starts with "/" or "~/"`, "%q names no program", program)
		}
	}
	for _, port := range c.Ports {
		if port < 1 || port > 65535 {
			return "ports", fault.New("list ports from 1 to 65535", "%d is not a TCP port", port)
		}
	}
	for _, host := range c.Hosts {
		if _, err := endpoint.Parse(host); err != nil {
			return "hosts", err
		}
	}
	if len(c.Ports) > 0 && len(c.Hosts)+len(c.Approve) > 0 {
		return "ports", fault.New("keep hosts, and take ports out", "ports shares the machine's network, so hosts could not be enforced")
	}
	for _, path := range c.Hide {
		if !rooted(path) || strings.Trim(path, "/") == "" || strings.ContainsAny(path, "*?") {
			return "hide", fault.New(`name one file or folder, starting with "/" or "~/"; globs do not work here`, "%q cannot be hidden", path)
		}
	}
	keys := []string{"time", "cpu", "memory", "processes", "output"}
	for i, value := range []int64{int64(c.Time), int64(c.CPU), int64(c.Memory), int64(c.Processes), int64(c.Output)} {
		if value < 0 {
			return keys[i], fault.New("give a positive value, or leave it out for the default", "the %s ceiling is negative", keys[i])
		}
	}
	return "", nil
}
