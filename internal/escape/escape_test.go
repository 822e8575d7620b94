package escape_test

import (
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/scrub/scrub/internal/escape"
)

var cases = map[string]string{
	"":                        "",
	`/home/ci/naïve 日本 \ a`:   `/home/ci/naïve 日本 \ a`,
	"tcp [::]:80 ## a ---":    "tcp [::]:80 ## a ---",
	"a\nb\r\tc\x00\x7f":       `a\nb\r\tc\x00\x7f`,
	"\x1b[2J\u009b2J":         `\x1b[2J\u009b2J`,
	"\xff\xc3(":               `\xff\xc3(`,
	"gpj.\u202eexe\u2028":     `gpj.\u202eexe\u2028`,
	"a\u200b\u3164\U000e0041": `a\u200b\u3164\U000e0041`,
	"::error::x":              `\x3a:error::x`,
	"  ::stop-commands::x":    `  \x3a:stop-commands::x`,
	"\u00a0::error::x":        `\u00a0::error::x`,
	"a###[error]x":            `a#\x23#[error]x`,
	"a ##vso[task.x]":         `a \x23#vso[task.x]`,
	"##teamcity[x]":           `\x23#teamcity[x]`,
	"--- fold":                `\x2d-- fold`,
}

func TestText(t *testing.T) {
	for in, want := range cases {
		if got := escape.Text(in); got != want {
			t.Errorf("Text(%q) = %q, want %q", in, got, want)
		}
	}
}

func FuzzText(f *testing.F) {
	for in := range cases {
		f.Add(in)
	}
	command := regexp.MustCompile(`^\s*::|##[a-z]*\[`)
	f.Fuzz(func(t *testing.T, in string) {
		out := escape.Text(in)
		unsafe := strings.ContainsFunc(out, func(r rune) bool { return !unicode.IsPrint(r) })
		if unsafe || !utf8.ValidString(out) || command.MatchString(out) || escape.Text(out) != out {
			t.Errorf("Text(%q) = %q", in, out)
		}
	})
}
