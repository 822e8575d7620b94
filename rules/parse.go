package rules

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/bounded"

	"github.com/pelletier/go-toml/v2"

	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
)

// MaxPolicySize is the length in bytes of the longest text that Parse reads.
const MaxPolicySize = 1 << 20

const formatVersion = 1

// problem is a fault in a policy, at a key such as "keep.2.why".
type problem struct{ key, cause, cure string }

func problemf(key, cure, format string, args ...any) *problem {
	return &problem{key, fmt.Sprintf(format, args...), cure}
}

// in places the problem in a file.
func (p *problem) in(name string, text []byte) error {
	return policyError(name, lineOf(text, p.key), p.cause, p.cure)
}

func policyError(name string, line int, cause, cure string) error {
	if line > 0 {
		name = fmt.Sprintf("%s, line %d", name, line)
	}
	return fault.New(escape.Text(cure), "%s", escape.Text(name+": "+cause))
}

// Parse reads and validates a policy. It fills in Version and Mode, and cleans
// the paths of roots. An error gives name, the line and a cure.
func Parse(name string, text []byte) (*Policy, error) {
	p, _, err := parseWhole(name, text)
	return p, err
}

func parseWhole(name string, text []byte) (*Policy, map[string]any, error) {
	p, table, err := parsePart(name, text, &Policy{Version: formatVersion, Mode: Enforce})
	if err == nil && len(p.Restore)+len(p.Shared)+len(p.Guard) == 0 {
		return nil, nil, problemf("restore", `add restore = ["~"] above the first [heading]`, "the policy names no folder").in(name, text)
	}
	return p, table, err
}

// parsePart reads a file over the defaults in p, and also returns its keys and values.
func parsePart(name string, text []byte, p *Policy) (*Policy, map[string]any, error) {
	text, err := plainText(name, text)
	if err != nil {
		return nil, nil, err
	}
	if excess, ok := errors.AsType[bounded.Excess](bounded.CheckTOML(text)); ok {
		return nil, nil, policyError(name, excess.Line, excess.Error(), "check that this is the policy file")
	}
	var table map[string]any
	if err := toml.Unmarshal(text, &table); err != nil {
		return nil, nil, syntaxError(name, text, err)
	}
	// The version comes first: a newer file may have keys that are unknown here.
	if version, ok := table["version"].(int64); ok && version != formatVersion {
		return nil, nil, versionProblem(version).in(name, text)
	}
	if bad := checkTable("", table, reflect.TypeFor[Policy]()); bad != nil {
		return nil, nil, bad.in(name, text)
	}
	if budget := mostExpansion; !expandsWithin(table, &budget) {
		return nil, nil, policyError(name, 0, "the braces in its globs stand for too many alternatives", "use * in place of long lists in braces")
	}
	if err := toml.Unmarshal(text, p); err != nil {
		return nil, nil, syntaxError(name, text, err)
	}
	if bad := p.validate(); bad != nil {
		return nil, nil, bad.in(name, text)
	}
	p.tidy()
	canonical, err := json.Marshal(table)
	if err != nil {
		return nil, nil, fmt.Errorf("digest %s: %w", name, err)
	}
	sum := sha256.Sum256(canonical)
	p.digest = hex.EncodeToString(sum[:])
	return p, table, nil
}

// plainText removes the differences that an editor adds unasked.
func plainText(name string, text []byte) ([]byte, error) {
	if len(text) > MaxPolicySize {
		return nil, policyError(name, 0, "a policy may be at most "+Size(MaxPolicySize).String(),
			"check that this is the policy file; one glob can replace many [[keep]] entries")
	}
	// Entries are appended to a policy as UTF-8, so it cannot be anything else.
	if bytes.HasPrefix(text, []byte{0xff, 0xfe}) || bytes.HasPrefix(text, []byte{0xfe, 0xff}) {
		return nil, policyError(name, 0, "the file is UTF-16", "save it as UTF-8")
	}
	text = bom.Decode(text)
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), nil
}

// pasted lists what word processors, web pages and old editors put into text.
// The decoder names such a character by its first byte, which tells nobody.
var pasted = []struct{ characters, cause, cure string }{
	{"\u00a0\u202f\u3000\u200b\ufeff", "it has an invisible character or a special space", "type the line again with plain spaces"},
	{"\u2018\u2019\u201c\u201d", "it has curly quotes", `use straight quotes: "`},
	{"\r", "it has a carriage return without a line feed", "save the file with Unix or Windows line ends"},
	{"`", "it has backticks", `remove the markdown fence, or quote text with "`},
}

func syntaxError(name string, text []byte, err error) error {
	line, cause := 0, strings.TrimPrefix(err.Error(), "toml: ")
	cure := `write each key once, as key = "text" or key = ["a", "b"], in UTF-8`
	if located, ok := errors.AsType[*toml.DecodeError](err); ok {
		var column int
		line, column = located.Position()
		if lines := bytes.SplitN(text, []byte("\n"), line+1); line > 0 && line <= len(lines) && column > 0 {
			culprit, _ := utf8.DecodeRune(lines[line-1][min(column-1, len(lines[line-1])):])
			for _, p := range pasted {
				if strings.ContainsRune(p.characters, culprit) {
					cause, cure = p.cause, p.cure
				}
			}
		}
	}
	return policyError(name, line, fmt.Sprintf("not valid TOML: %.200s", cause), cure)
}

func versionProblem(version int64) *problem {
	if version > formatVersion {
		return problemf("version", "upgrade scrub", "the policy has version %d, and this scrub reads version %d", version, formatVersion)
	}
	return problemf("version", "write version = 1", "there is no version %d", version)
}

// Digest returns the SHA-256, in hex, of the keys and values that Parse read.
// Comments, layout, key order and keys that later releases add do not change
// it, and neither do edits to p. For a policy that was not parsed it is that of
// Render's text, or "" if the policy is invalid.
func (p *Policy) Digest() string {
	if p.digest != "" {
		return p.digest
	}
	parsed, err := Parse("policy", p.Render())
	if err != nil {
		return ""
	}
	return parsed.digest
}
