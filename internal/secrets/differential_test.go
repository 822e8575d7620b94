package secrets

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/zricethezav/gitleaks/v8/detect"
	"github.com/zricethezav/gitleaks/v8/detect/codec"
	"github.com/zricethezav/gitleaks/v8/report"
)

// plainDetector is gitleaks as it comes, with the decoding depth of its command.
var plainDetector = sync.OnceValue(func() *detect.Detector {
	d, err := detect.NewDetectorDefaultConfig()
	if err != nil {
		panic(err)
	}
	d.MaxDecodeDepth = 5
	return d
})

// widened are the rules of whose secrets we may report more.
var widened = []string{"generic-api-key", "aws-amazon-bedrock-api-key-short-lived", "jwt-base64", "microsoft-teams-webhook"}

// requireNothingLost returns what plain gitleaks finds, all of which we must too.
func requireNothingLost(t testing.TB, name, text string) []report.Finding {
	t.Helper()
	ours, _ := builtin().search(t.Context(), name, []byte(text))
	theirs := plainDetector().Detect(detect.Fragment{Raw: text, FilePath: name}) //nolint:staticcheck // Detect takes no other type
	for _, f := range theirs {
		// Of two rules that find one secret at one place, we report one.
		if f.Secret != "" && !slices.ContainsFunc(ours, func(m match) bool {
			return m.secret == f.Secret || slices.Contains(widened, f.RuleID) && strings.Contains(m.secret, f.Secret)
		}) {
			t.Fatalf("lost %s's %q in %q; found %+v", f.RuleID, f.Secret, text, ours)
		}
	}
	return theirs
}

// example writes a random match of re, if its assertions happen to hold.
func example(out *strings.Builder, re *syntax.Regexp, random *rand.Rand) {
	low, high := 1, 1
	switch re.Op {
	case syntax.OpLiteral:
		for _, r := range re.Rune {
			for re.Flags&syntax.FoldCase != 0 && random.IntN(3) == 0 {
				r = unicode.SimpleFold(r) // which reaches the Kelvin sign and the long s
			}
			out.WriteRune(r)
		}
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		out.WriteRune(' ' + random.Int32N(95))
	case syntax.OpCharClass:
		r := re.Rune[0]
		for range 200 {
			c := random.Int32N(127)
			if i, found := slices.BinarySearch(re.Rune, c); c >= '\t' && (found || i%2 == 1) {
				r = c
				break
			}
		}
		out.WriteRune(r)
	case syntax.OpAlternate:
		example(out, re.Sub[random.IntN(len(re.Sub))], random)
		return
	case syntax.OpQuest:
		low = 0
	case syntax.OpStar:
		low, high = 0, 6
	case syntax.OpPlus:
		high = 20
	case syntax.OpRepeat:
		low, high = re.Min, re.Max
		if high < 0 {
			high = low + 30
		}
	}
	for range low + random.IntN(high-low+1) {
		for _, sub := range re.Sub {
			example(out, sub, random)
		}
	}
}

func pick(random *rand.Rand, options ...string) string { return options[random.IntN(len(options))] }

func encodeSomehow(random *rand.Rand, text string) string {
	each := func(format string, oneIn int) string {
		var out strings.Builder
		for _, r := range text {
			if r < 128 && random.IntN(oneIn) == 0 {
				fmt.Fprintf(&out, format, r)
			} else {
				out.WriteRune(r)
			}
		}
		return out.String()
	}
	return pick(random, base64.StdEncoding.EncodeToString([]byte(text)), base64.RawURLEncoding.EncodeToString([]byte(text)),
		hex.EncodeToString([]byte(text)), each("%%%02X", 5), each(`\u%04x`, 7), each("U+%04X ", 9))
}

func noise(random *rand.Rand) string {
	var out strings.Builder
	for range random.IntN(5) {
		out.WriteString(pick(random, " ", "\n", "\r\n", `"`, "'", "=", ";", "x", "key", "token = ", "\x00", "é", "\xff", "\u212A", "İ", "%20", "%0", `\u00`, `\`, "U+0041",
			"curl ", "aGVsbG8gd29ybGQgMTIz", strings.Repeat("4a", 17), strings.Repeat(". ", 150)))
	}
	return out.String()
}

func TestNoFindingOfPlainGitleaksIsLost(t *testing.T) {
	tries, findings := 25, 5
	if testing.Short() {
		tries, findings = 5, 2
	}
	names := map[string]string{"freemius-secret-key": "a.php", "hashicorp-tf-password": "a.tf", "kubernetes-secret-yaml": "a.yaml", "nuget-config-password": "nuget.config"}
	for i, id := range plainDetector().Config.OrderedRules {
		r := plainDetector().Config.Rules[id]
		if r.Regex == nil {
			continue
		}
		tree, err := syntax.Parse(r.Regex.String(), syntax.Perl)
		if err != nil {
			t.Fatal(err)
		}
		random, found := rand.New(rand.NewPCG(1, uint64(i))), 0
		for try := 0; try < tries || found < findings; try++ {
			if try == 3000 {
				t.Fatalf("%s: only %d examples were findings", id, found)
			}
			text := pick(random, "", r.Keywords[0]+"\n")
			for range 1 + random.IntN(2) {
				var out strings.Builder
				example(&out, tree, random)
				secret := out.String()
				for random.IntN(3) == 0 && len(secret) < 2000 {
					secret = encodeSomehow(random, secret)
				}
				text += noise(random) + pick(random, "", " ", "\n") + secret + pick(random, "", " ", "\n") + noise(random)
			}
			if slices.ContainsFunc(requireNothingLost(t, names[id], text), func(f report.Finding) bool { return f.RuleID == id }) {
				found++
			}
		}
	}
}

// The first is part of a password, which yields to the second.
func TestTwoSecretsInOneWordAreBothFound(t *testing.T) {
	value := func(seed string, length int) string {
		sum := sha256.Sum256([]byte(seed))
		return strings.NewReplacer("+", "x", "/", "Y").Replace(base64.StdEncoding.EncodeToString(sum[:]))[:length]
	}
	text := "token = " + value("a", 20) + `ALGOLIAr"::=` + value("b", 32) + "\n"
	if found := requireNothingLost(t, "", text); len(found) != 2 {
		t.Fatalf("gitleaks finds %+v", found)
	}
}

func requireSameDecoding(t testing.TB, text string) {
	t.Helper()
	want, _ := codec.NewDecoder().Decode(text, nil)
	if got, _ := decode([]byte(text)); string(got) != want {
		t.Fatalf("%q decodes to\n%q, not\n%q", text, got, want)
	}
}

func TestDecodingByWordsEqualsDecodingInPlace(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 4000 {
		text := ""
		for range 4 {
			text += noise(random) + encodeSomehow(random, "some text, 123"+noise(random))
		}
		requireSameDecoding(t, text)
	}
}

func TestNearlyEveryRuleHasAGate(t *testing.T) {
	var without []string
	for _, r := range builtin().rules {
		if r.Regex != "" && r.gate().pivots == nil {
			without = append(without, r.ID)
		}
		for _, p := range r.gate().pivots {
			p.anchored() // must compile
		}
	}
	if want := []string{"sourcegraph-access-token"}; !slices.Equal(without, want) {
		t.Errorf("rules without literals: %v, want %v", without, want)
	}
}

func FuzzNothingLost(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 3))
	for _, seed := range []string{token(1), "api_key = '" + letters(2, 30) + "'", "curl -u me:" + letters(3, 12) + " x", "AKIA" + strings.ToUpper(hexless(4, 16))} {
		f.Add(seed)
		f.Add(noise(random) + encodeSomehow(random, seed+"\n") + noise(random))
	}
	f.Fuzz(func(t *testing.T, text string) {
		requireSameDecoding(t, text)
		requireNothingLost(t, "a.yaml", text)
	})
}
