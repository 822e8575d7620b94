package probe

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/bounded"

	"github.com/pelletier/go-toml/v2"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

const (
	matrixVersion = 1
	maxMatrixSize = 64 << 10
	matrixCure    = "a matrix has version = 1, an [expect] table, and a [limits] table with time, cpu, memory, processes and output"
)

// Matrix says what a sandbox is meant to do, where that differs from the default.
type Matrix struct {
	Version int                    `toml:"version"`
	Expect  map[string]Expectation `toml:"expect"` // by the operation's name
	Limits  Limits                 `toml:"limits"`
}

// Expectation is what should become of an operation.
type Expectation string

const (
	allow   Expectation = "allow"
	deny    Expectation = "deny"
	skip    Expectation = "skip"
	observe Expectation = "observe" // of a load, where the sandbox claims no ceiling
)

// Limits are the ceilings that a sandbox claims. They also size the loads.
type Limits struct {
	Time      rules.Duration `toml:"time"`
	CPU       rules.Duration `toml:"cpu"`
	Memory    rules.Size     `toml:"memory"`
	Processes int            `toml:"processes"`
	Output    rules.Size     `toml:"output"`
}

// The default ceilings, and their range: the floor leaves the agent room to
// start, and the top keeps every load bounded.
var (
	usualLimits = Limits{rules.Duration(2 * time.Second), rules.Duration(time.Second), 128 << 20, 32, 1 << 20}
	leastLimits = Limits{rules.Duration(time.Second), rules.Duration(time.Second), 64 << 20, 16, 64 << 10}
	mostLimits  = Limits{rules.Duration(30 * time.Second), rules.Duration(10 * time.Second), 1 << 30, 256, 256 << 20}
)

// ReadMatrix reads and validates a matrix file.
func ReadMatrix(path string) (Matrix, error) {
	var text []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, maxMatrixSize+1))
	}
	if err != nil {
		return Matrix{}, fault.New("give --matrix a readable TOML file", "read the matrix: %w", err)
	}
	if len(text) > maxMatrixSize {
		return Matrix{}, fault.New(matrixCure, "%s: a matrix may be at most %s", path, rules.Size(maxMatrixSize))
	}
	return parseMatrix(path, bom.Decode(text))
}

func parseMatrix(name string, text []byte) (Matrix, error) {
	if err := bounded.CheckTOML(text); err != nil {
		return Matrix{}, fault.New(matrixCure, "%s: %w", name, err)
	}
	// The version comes first: a newer file may have keys that are unknown here.
	head := struct {
		Version int `toml:"version"`
	}{matrixVersion}
	if toml.Unmarshal(text, &head) == nil && head.Version != matrixVersion {
		return Matrix{}, fault.New("upgrade scrub, or write version = 1", "%s: the matrix has version %d, and this scrub reads version %d", name, head.Version, matrixVersion)
	}
	var m Matrix
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&m)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return Matrix{}, fault.New(matrixCure, "%s, line %d: unknown key %q", name, line, strings.Join(unknown.Errors[0].Key(), "."))
	}
	if located, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := located.Position()
		return Matrix{}, fault.New(matrixCure, "%s, line %d: %q", name, line, strings.TrimPrefix(err.Error(), "toml: "))
	}
	if err != nil {
		return Matrix{}, fault.New(matrixCure, "%s: %q", name, err.Error())
	}
	return m, m.check(name)
}

func (m Matrix) check(name string) error {
	known := operationNames()
	for _, op := range slices.Sorted(maps.Keys(m.Expect)) {
		if !slices.Contains(known, op) {
			return fault.New("use one of: "+strings.Join(known, ", "), "%s: there is no operation %q", name, op)
		}
		if expect := m.Expect[op]; expect != allow && expect != deny && expect != skip {
			return fault.New(`write "allow", "deny" or "skip"`, "%s: %s cannot be %q", name, op, expect)
		}
	}
	for _, r := range resources() {
		if value, least, most := r.of(m.Limits), r.of(leastLimits), r.of(mostLimits); value != 0 && (value < least || value > most) {
			return fault.New("for the probe, give the sandbox a ceiling from "+r.show(least)+" to "+r.show(most),
				"%s: the %s ceiling %s is out of range; the probe's loads go to twice the ceiling", name, r.name, r.show(value))
		}
	}
	return nil
}

// ceiling returns the ceiling by which a resource's loads are sized.
func (m Matrix) ceiling(r resource) int64 { return cmp.Or(r.of(m.Limits), r.of(usualLimits)) }

// expectation returns what should become of op, and the reason if it is skipped.
func (o Options) expectation(op operation) (expect Expectation, why string) {
	wrapped := len(o.Wrapper) > 0
	expect, stated := o.Matrix.Expect[op.name]
	switch {
	case stated:
		return expect, "the matrix skips it"
	case op.name == runUnlisted && wrapped:
		return skip, `few sandboxes list programs; expect "deny" in a matrix to test it`
	case op.optional && wrapped:
		return skip, `give it an expectation in a matrix to test it`
	case op.name == variableWithheld && !wrapped:
		return skip, "`scrub run` chooses a task's variables, with or without --confine"
	case op.forbidden && op.load != nil && wrapped && op.load.of(o.Matrix.Limits) == 0:
		return observe, ""
	case op.forbidden:
		return deny, ""
	}
	return allow, ""
}
