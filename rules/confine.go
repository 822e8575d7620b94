package rules

// Confine adjusts the defaults of `run --confine`. Zero means the default.
type Confine struct {
	Programs  []string `toml:"programs"` // if set, the only programs that may run
	Ports     []int    `toml:"ports"`    // TCP ports that may be connected to
	Time      Duration `toml:"time"`
	CPU       Duration `toml:"cpu"`
	Memory    Size     `toml:"memory"`
	Processes int      `toml:"processes"`
	Output    Size     `toml:"output"`
}
