package rules_test

import (
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

func TestConfineRefusesWhatCannotBeEnforced(t *testing.T) {
	const head = "user = \"runner\"\nrestore = [\"~\"]\n[confine]\n"
	for _, line := range []string{
		`programs = [""]`, `programs = ["bin/tool"]`, `ports = [0]`, `ports = [65536]`,
		`hide = [".ssh"]`, `hide = ["/"]`, `hide = ["~/.aws/*"]`, `processes = -1`,
	} {
		if _, err := rules.Parse("policy", []byte(head+line)); err == nil || !strings.Contains(err.Error(), "line 4") || fault.Cure(err) == "" {
			t.Errorf("%s: %v", line, err)
		}
	}
	p, err := rules.Parse("policy", []byte(head+"programs = [\"git\", \"~/bin\"]\nports = [443]\nhide = [\"~/.ssh\"]\nmemory = \"2GiB\"\n"))
	if err != nil || p.Confine.Memory != 2<<30 || len(p.Confine.Hide) != 1 {
		t.Errorf("%+v, %v", p, err)
	}
}
