package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

func warm(paths ...string) (text string) {
	for _, path := range paths {
		text += fmt.Sprintf("[[warm]]\npath = %q\n", path)
	}
	return text
}

func TestWhatCannotBeWarm(t *testing.T) {
	const roots = "restore = ['~', '/srv/w']\nworkspaces = ['~/work']\n"
	for _, c := range []struct{ text, cause, cure string }{
		{"[[warm]]\n", "line 3: a [[warm]] entry has no path", "add path"},
		{warm("target"), "line 4: warm.path: \"target\" is not an absolute", "start it"},
		{warm("~/a/../.ssh"), `has ".."`, "without"},
		{warm("/srv/w/*/target"), "is a glob", "of its own"},
		{warm("~/.cache/{pip,uv}"), "is a glob", "of its own"},
		{warm("/home/$USER/.cache"), "has a variable", "write the path out"},
		{warm("~/.cache/pip "), "ends with a space", "remove"},
		{warm("~/"), "the whole home", "own folder"},
		{warm("/usr/local/"), "a system folder", "own folder"},
		{warm("/proc/1"), "a system folder", "own folder"},
		{warm("/srv/w/."), "a root or a workspace", "below it"},
		{warm("~/work"), "a root or a workspace", "below it"},
		{warm("~/.cargo/"), "logins in ~/.cargo", "~/.cargo/registry"},
		{warm("~/.gradle"), "logins in ~/.gradle", "~/.gradle/caches"},
		{warm("~/.m2"), "logins in ~/.m2", "~/.m2/repository"},
		{warm("~/.config"), "logins in ~/.config", "own folder"},
		{warm("~/.local"), "logins in ~/.local/share", "pnpm/store"},
		{warm("~/.ssh/sockets"), "logins in ~/.ssh", "own folder"},
		{warm("~/.cache/pip", "~/.cache//pip/"), "line 6: two [[warm]] entries", "remove one"},
		{"[warm]\npath = '~/a'", "line 3", "[[warm]]"},
		{"[saved]\nsize = '-1GiB'", "line 4", "512MiB"},
		{"[saved]\nage = 'a month'", "line 4", "30d"},
		{"[runner]\ntrusted = 'yes'", "line 4", "true"},
	} {
		_, err := rules.Parse("p.toml", []byte(roots+c.text))
		if err == nil || !strings.Contains(err.Error(), c.cause) || !strings.Contains(fault.Cure(err), c.cure) {
			t.Errorf("%q gave %v; %s", c.text, err, fault.Cure(err))
		}
	}
	p := parse(t, roots+warm("~/.cache", "~/.cache/pip", "~/.cargo/git", "~/work/app/.gradle", "~/.sshfs-cache"))
	if diff := difference(p, parse(t, string(p.Render()))); diff != "" {
		t.Error(diff)
	}
}

func TestDropInsAddWarmFoldersAndReplaceBounds(t *testing.T) {
	own := rules.File{Name: "p.toml", Text: []byte("restore = ['/w']\n" + warm("/w/a") + "[saved]\nsize = '1GiB'\nage = '7d'")}
	merge := func(text string) (*rules.Policy, error) {
		return rules.Merge(own, rules.File{Name: "d.toml", Text: []byte(text)})
	}
	p, err := merge(warm("/w/a", "/w/b") + "[saved]\nsize = '2GiB'\n[runner]\ntrusted = true")
	if err != nil || fmt.Sprint(p.Warm) != "[{/w/a} {/w/b}]" || p.Saved != (rules.Saved{Size: 2 << 30, Age: rules.Duration(7 * 24 * time.Hour)}) || !p.Runner.Trusted {
		t.Errorf("got %+v, %v", p, err)
	}
	if _, err := merge(warm("/w")); err == nil || !strings.Contains(err.Error(), "together with d.toml") {
		t.Errorf("the policy's root as a drop-in's warm folder gave %v", err)
	}
}
