package sh

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsBackWhatWasQuoted(t *testing.T) {
	for _, text := range []string{"", "a b", "it's", "''", `\`, "$HOME `echo a` * \"", "a\nb\n", "'\n'", "\xff\x1b"} {
		if word := QuoteOnOneLine(text); strings.Contains(word, "\n") {
			t.Errorf("%q is not one line", word)
		}
		for _, word := range []string{Quote(text), QuoteOnOneLine(text)} {
			out, err := exec.Command("sh", "-c", "scrub_nl='\n'; set -- "+word+`; printf %s "$#:$1"`).Output()
			if err != nil || string(out) != "1:"+text {
				t.Errorf("%q came back as %q: %v", text, out, err)
			}
		}
	}
}
