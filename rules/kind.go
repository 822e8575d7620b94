package rules

import "slices"

// Kind says what sort of state a piece of residue is.
type Kind string

// The kinds of residue.
const (
	Workspace   Kind = "workspace"
	Home        Kind = "home"
	Temp        Kind = "temp"
	History     Kind = "history"
	Credential  Kind = "credential"
	Environment Kind = "environment"
	AgentMemory Kind = "agent-memory"
	Persistence Kind = "persistence"
	Package     Kind = "package"
	Log         Kind = "log"
	Runtime     Kind = "runtime"
)

// Kinds returns every kind, the most harmful first.
func Kinds() []Kind {
	return []Kind{Credential, AgentMemory, Persistence, Environment, History, Runtime, Package, Workspace, Home, Log, Temp}
}

// Severity says how much harm residue can do to the next task or its owner.
type Severity string

// The severities, least first.
const (
	Low      Severity = "low"
	Medium   Severity = "medium"
	High     Severity = "high"
	Critical Severity = "critical"
)

// Rank orders severities from 1 (low) to 4 (critical). It is 0 for any other text.
func (s Severity) Rank() int {
	return slices.Index([]Severity{Low, Medium, High, Critical}, s) + 1
}
