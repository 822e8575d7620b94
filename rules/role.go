package rules

// Role says what a path is to a new baseline. See catalogue/roles.toml.
type Role string

// The roles. Most paths have none.
const (
	Trace        Role = "trace"        // what earlier tasks did or learned
	Instructions Role = "instructions" // what an agent obeys
	Settings     Role = "settings"     // public keys, and a tool's configuration
	Installed    Role = "installed"    // other people's programs, with their test keys
)

// Role returns that of the clean absolute path or else of its nearest ancestor with one, or "".
func (c *Catalogue) Role(absPath string) Role {
	if rule := c.roles().file(absPath); rule != nil {
		return Role(rule.ID)
	}
	return ""
}

// roleRules gives the roles the form that an index takes.
func roleRules() (all []Rule) {
	for _, role := range []Role{Trace, Instructions, Settings, Installed} {
		all = append(all, Rule{ID: string(role), Paths: builtin().Roles[role]})
	}
	return all
}
