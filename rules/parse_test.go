package rules_test

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/rules"
)

const minimal = "restore = [\"~\"]\n"

func fixture(t testing.TB) string {
	text, err := os.ReadFile("../testdata/formats/policy-v1.toml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func parse(t rapid.TB, text string) *rules.Policy {
	t.Helper()
	p, err := rules.Parse("p.toml", []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return p
}

func difference(want, got *rules.Policy) string {
	return cmp.Diff(want, got, cmpopts.IgnoreUnexported(rules.Policy{}), cmpopts.EquateEmpty())
}

func TestVersionOneReadsAsReleased(t *testing.T) {
	p := parse(t, fixture(t))
	// An enrolment is pinned to this digest, so a change here breaks every machine.
	if want := "ff035673dbf5b4265040a6f135205ee73408b99edd33c8e486729374bc95cdda"; p.Digest() != want {
		t.Errorf("digest %s, want %s", p.Digest(), want)
	}
	got := []any{p.Mode, p.Restore, p.Keep[1].Args, p.Reuse.MaxBaselineAge, p.Task.JournalSize, p.Confine.Output, p.Scan.Accept[0].Why}
	want := []any{rules.Observe, []string{"~", "/workspace"}, []string{"/opt/agent/*.py"},
		rules.Duration(720 * time.Hour), rules.Size(16 << 20), rules.Size(1e8), "a test key"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDefaults(t *testing.T) {
	if diff := difference(&rules.Policy{Version: 1, Mode: rules.Enforce, Restore: []string{"~"}}, parse(t, minimal)); diff != "" {
		t.Error(diff)
	}
	if parse(t, minimal+"[reuse]\n").Reuse == nil {
		t.Error("an empty [reuse] was dropped, so failures would not retire the machine")
	}
}

func TestDigestFollowsMeaningNotLayout(t *testing.T) {
	text := fixture(t)
	want := parse(t, text)
	for name, variant := range map[string]string{
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"comments":     strings.ReplaceAll(text, "\n", " # note\n\n"),
		"quotes":       strings.Replace(text, `"runner"`, `'runner'`, 1),
		"order":        "user = \"runner\"\n" + strings.Replace(text, `user         = "runner"`, "", 1),
	} {
		if got := parse(t, variant); !reflect.DeepEqual(got, want) {
			t.Errorf("%s changed the policy or its digest: %s", name, difference(want, got))
		}
	}
	if parse(t, strings.Replace(text, "200", "201", 1)).Digest() == want.Digest() {
		t.Error("a changed value left the digest as it was")
	}
	built := &rules.Policy{Restore: []string{"~"}}
	if got := built.Digest(); got == "" || got != parse(t, string(built.Render())).Digest() {
		t.Errorf("a built policy's digest %q is not that of its file", got)
	}
}

func TestRefusals(t *testing.T) {
	const keep, rule = minimal + "[[keep]]\n", minimal + "[[rule]]\nid='a'\nkind='log'\nseverity='low'\n"
	const broker = minimal + "[[broker]]\nsecret='K'\n"
	const revoke = minimal + "[[revoke]]\nsecret='T'\n"
	for _, c := range []struct{ text, cause, cure string }{
		{"", "p.toml: the policy names no folder", "add restore"},
		{"restore = [\"~\"\nuser = 1", "line 2: not valid TOML", "write each key once"},
		{minimal + minimal, "line 2: not valid TOML", "write each key once"},
		{"user = \"\xff\"", "line 1: not valid TOML", "UTF-8"},
		{"user =\u00a0'a'", "line 1: not valid TOML: it has an invisible", "plain spaces"},
		{"\nuser = \u201ca\u201d", "line 2: not valid TOML: it has curly quotes", "straight"},
		{"# a\ruser = 'a'\r", "carriage return without", "line ends"},
		{"```toml\n", "backticks", "fence"},
		{keep + "path='~/logs/** '\nwhy='c'", "line 3: keep.path: \"~/logs/** \" ends with a space", "remove"},
		{"\xff\xfeu\x00", "UTF-16", "UTF-8"},
		{minimal + strings.Repeat("#", rules.MaxPolicySize), "at most 1MiB", "check"},
		{"restore = " + strings.Repeat("[", 900_000), "not valid TOML", "write"},
		{strings.Repeat("a.", 400_000) + "a = 1", "line 1", ""},
		{"future = true\nversion = 2", "line 2: the policy has version 2", "upgrade"},
		{minimal + "version = 0", "line 2: there is no version 0", "version = 1"},
		{"\nrestor = []", `line 2: unknown key "restor"`, `"restore"?`},
		{minimal + "Restore = ['/a']", `line 2: unknown key "Restore"`, `"restore"?`},
		{minimal + "hints = {}", `unknown key "hints"`, "the keys here are version, user"},
		{minimal + "[resue]", `line 2: unknown key "resue"`, `"reuse"?`},
		{minimal + "max_tasks = 1", "line 2: unknown key", "under [reuse]"},
		{keep + "gap='a'\nwhy='b'\nguard=[]", `line 5: unknown key "guard" in keep`, "above the first"},
		{keep + "gap='a'\nwhy='b'\n[[keep]]\npth='/a'", `line 6: unknown key "pth" in keep`, `"path"?`},
		{minimal + "keep = [\n{gap='a', why='b'},\n{gap='a'},\n]", "line 4: a [[keep]] entry has no why", "add why"},
		{minimal + `"\u001b[2J\n" = 1`, `line 2: unknown key "\x1b[2J\n"`, "the keys"},
		{"restore = '~'", "line 1: restore has the wrong sort", "a list"},
		{minimal + "[keep]", "line 2: keep has the wrong sort", "[[keep]]"},
		{minimal + "whole_system = 'true'", "line 2", "without quotes"},
		{minimal + "reuse.max_lifetime = 24", "line 2: reuse.max_lifetime", `"24h"`},
		{minimal + "reuse.max_lifetime = 'a day'", `line 2: reuse.max_lifetime: "a day" is not a duration`, `"24h"`},
		{minimal + "reuse.max_tasks = -1", "line 2", "from 0 up"},
		{minimal + "reuse.same = ['repo']", `cannot be "repo"`, "repository, team, trust"},
		{minimal + "reuse.on_retire = ['']", "names no program", "program"},
		{minimal + "mode = 'observ'", `line 2: mode cannot be "observ"`, `"observe"?`},
		{"restore = [\n'~',\n'work']", `line 3: restore: "work" is not an absolute path`, `"~/"`},
		{"restore = ['']", "not an absolute path", `"~/"`},
		{"restore = ['$HOME']", "not an absolute path", "not expanded"},
		{"restore = ['~root']", "not an absolute path", `"~/"`},
		{"restore = ['~/..']", `has ".."`, "without"},
		{"restore = ['/home/*']", "is a glob", "folder itself"},
		{`restore = ["/a\u0000"]`, "NUL", "remove"},
		{"restore = ['/']", "system folder", "whole_system"},
		{"shared = ['//etc/./']", "system folder", "whole_system"},
		{"guard = ['/proc/1']", "kernel's", "remove"},
		{"whole_system = true\nrestore = ['/sys']", "line 2", "remove"},
		{"restore = ['/a']\nguard = ['/a/']", `line 2: "/a/" is in both restore and guard`, "one list"},
		{minimal + "exclude = ['*.log']", "not an absolute path", `"/"`},
		{keep + "why='b'", "line 2: a [[keep]] entry names nothing", "add one of"},
		{keep + "path='/a'\ngap='b'\nwhy='c'", "has path and gap", "its own"},
		{keep + "path='/a'\nwhy=' '", "line 4: a [[keep]] entry has no why", "add why"},
		{keep + "path='/a'\nargs=['b']\nwhy='c'", "line 4: keep.args", "process"},
		{keep + "process='sleep'\nwhy='c'", "not an absolute path", `"/"`},
		{keep + "path='/a['\nwhy='c'", "not a valid glob", "close"},
		{keep + "path='/a/{b,..}'\nwhy='c'", `has ".."`, "without"},
		{keep + "path='/" + strings.Repeat("{a,b}", 60) + "'\nwhy='c'", "alternatives", "split"},
		{minimal + "[[cache]]\nkind='pip'", `line 3: cache.kind cannot be "pip"`, "go, npm, cargo"},
		{minimal + "[[cache]]\nkind='go'\npath='~/go'", "has no lockfile", "add lockfile"},
		{minimal + "[[cache]]\nkind='go'\npath='~/'\nlockfile='/a'", "is not a cache", "own folder"},
		{minimal + "[[cache]]\nkind='cargo'\npath='~/.cargo/'\nlockfile='/a'", "line 4", "~/.cargo/registry"},
		{rule, "matches nothing", "add paths"},
		{rule + "relocate=['~/a']", "does not start with a variable", "$NAME"},
		{rule + "paths=['~/a']\nhits=['~/b']", `line 7: rule "a" does not match its hit`, "correct"},
		{rule + "paths=['~/a']\nspares=['~/a/b']", "matches its spare", "correct"},
		{rule + "paths=['/a']\n" + rule[len(minimal):] + "paths=['/b']", `line 8: two [[rule]] entries have the id "a"`, "merge"},
		{minimal + "[[scan.accept]]\nfingerprint='a'", "line 2: a [[scan.accept]] entry has no why", "add why"},
		{minimal + "[[ship]]\npaths=['/a']", "exactly one destination", "either"},
		{revoke + "kind='github'", "has no url", "add url"},
		{revoke + "kind='vault'\nurl='http://vault.example.com'", "line 5: revoke.url would send the token unencrypted", "https"},
		{revoke + "kind='vault'\nurl='::'", "not an HTTP address", "https"},
		{revoke + "kind='command'", "disagree", "both"},
		{broker + "url='https://h'", "has no url_variable", "add url_variable"},
		{broker + "url_variable='U'\nurl='http://api.example.com'", "would send the key unencrypted", "https"},
		{broker + "url_variable='U'\nurl='api.example.com/v1'", "not an HTTP address", "https"},
		{broker + "url_variable='U'\nurl='https://h/?key=x'", "has a login, a query", "requests"},
		{broker + "url_variable='K'\nurl='https://h'", "also a broker's secret", "base URL"},
		{broker + "url_variable='HTTPS_PROXY'\nurl='https://h'", "cannot be HTTPS_PROXY", "base URL"},
		{broker + "url_variable='npm_config_proxy'\nurl='https://h'", "cannot be npm_config_proxy", "base URL"},
		{broker + "url_variable='PATH'\nurl='https://h'", "cannot be PATH", "base URL"},
		{broker + "url_variable='SCRUB_OUTPUT'\nurl='https://h'", "cannot be SCRUB_OUTPUT", "base URL"},
		{broker + "url_variable='U'\nurl='https://h'\nmethods=['post']", `cannot be "post"`, "POST"},
		{broker + "url_variable='U'\nurl='https://h'\npaths=['messages']", "does not start with a slash", "/v1/messages"},
		{minimal + "runner.preset = 'jenkin'", "cannot be", `"jenkins"?`},
		{minimal + "[confine]\nports = [70000]", "line 3: confine.ports", "65535"},
	} {
		_, err := rules.Parse("p.toml", []byte(c.text))
		if err == nil || !strings.Contains(err.Error(), c.cause) || !strings.Contains(fault.Cure(err), c.cure) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.80q:\n got %v / %s\nwant %s / %s", c.text, err, fault.Cure(err), c.cause, c.cure)
		}
	}
}

func TestRootsThatAreAllowed(t *testing.T) {
	for text, want := range map[string][]string{
		"restore = ['/home/ci', '/var/tmp', '/run/user/1', '/system']": {"/home/ci", "/var/tmp", "/run/user/1", "/system"},
		"whole_system = true\nrestore = ['/', '/etc']":                 {"/", "/etc"},
		"guard = ['/', '/usr/']\nrestore = ['~/']":                     {"~", "/", "/usr"},
	} {
		if p := parse(t, text); !cmp.Equal(append(p.Restore, p.Guard...), want) {
			t.Errorf("%s: got %q and %q", text, p.Restore, p.Guard)
		}
	}
}

func TestRenderKeepsAnyText(t *testing.T) {
	text := rapid.String().Filter(func(s string) bool { return !strings.Contains(s, "\x00") })
	base := fixture(t)
	rapid.Check(t, func(t *rapid.T) {
		p := parse(t, base)
		p.User, p.Task.OnEnd = text.Draw(t, "user"), append([]string{"a"}, rapid.SliceOf(text).Draw(t, "arguments")...)
		p.Keep[0].Why = "a" + text.Draw(t, "why")
		p.Reuse.MaxLifetime = rules.Duration(rapid.Int64Min(0).Draw(t, "lifetime"))
		p.Task.JournalSize = rules.Size(rapid.Int64Min(0).Draw(t, "size"))
		if diff := difference(p, parse(t, string(p.Render()))); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestHintsStayCommentsUntilUncommented(t *testing.T) {
	p := parse(t, minimal)
	p.Hints = rules.Hints{Caches: []string{"found ~/.npm\nmode = 'observe'\r\x00"}, OnRetire: []string{"systemctl", "stop", "actions.runner"}}
	text := string(p.Render())
	if diff := difference(parse(t, minimal), parse(t, text)); diff != "" || !strings.Contains(text, "# found ~/.npm\n") {
		t.Fatal(diff, text)
	}
	at := strings.Index(text, "# [reuse]")
	if got := parse(t, text[:at]+strings.ReplaceAll(text[at:], "# ", "")).Reuse; !cmp.Equal(got.OnRetire, p.Hints.OnRetire) {
		t.Errorf("on_retire = %q", got.OnRetire)
	}
}

func TestRenderNeverSwapsANameForAnother(t *testing.T) {
	if p, err := rules.Parse("p", (&rules.Policy{Restore: []string{"/a\xff"}}).Render()); err == nil {
		t.Errorf("a root that TOML cannot hold became %q", p.Restore)
	}
}

func TestAppendKeep(t *testing.T) {
	k := rules.Keep{Path: "/a\n\"b\"", Why: "x\"\n[[keep]]\npath = \"/**\""}
	for _, text := range []string{fixture(t), "restore = ['~'] # no newline", "\ufeffrestore = ['~']\r\n"} {
		after, err := rules.AppendKeep([]byte(text), k)
		if err != nil {
			t.Fatal(err)
		}
		want := parse(t, text)
		want.Keep = append(want.Keep, k)
		if diff := difference(want, parse(t, string(after))); diff != "" || !bytes.HasPrefix(after, []byte(text)) {
			t.Errorf("%s\n%s", diff, after)
		}
		if crlf := bytes.Count(after, []byte("\r\n")); crlf > 0 && crlf != bytes.Count(after, []byte("\n")) {
			t.Errorf("mixed line ends: %q", after)
		}
		if again, err := rules.AppendKeep(after, k); err != nil || !bytes.Equal(again, after) {
			t.Errorf("the entry was repeated: %v", err)
		}
	}
	for text, k := range map[string]rules.Keep{minimal: {Path: "/a"}, minimal + "keep = []": k, "restore =": k} {
		if _, err := rules.AppendKeep([]byte(text), k); fault.Cure(err) == "" {
			t.Errorf("%q: got %v, want a refusal with a cure", text, err)
		}
	}
}

func TestAQuotedNameSurvivesAPolicy(t *testing.T) {
	for _, name := range []string{`/a/[b]{c,d}*?\`, "/a/**", "/a/b ", "/a/\xff\xfe", "/a/é\n"} {
		p := &rules.Policy{Restore: []string{"~"}, Keep: []rules.Keep{{Path: pattern.Quote(name), Why: "a"}}}
		glob := parse(t, string(p.Render())).Keep[0].Path
		if !pattern.Name(glob, name) || pattern.Name(glob, "/a/bcd") {
			t.Errorf("%q became %q", name, glob)
		}
	}
}

func TestUnits(t *testing.T) {
	const refused = "refused"
	for text, want := range map[string]string{
		"90m": "1h30m", "24h": "24h", "30d": "30d", "1d12h": "36h", "0": "0s", "1.5s": "1.5s", "10m": "10m",
		"": refused, "5": refused, "-1h": refused, "1.5d": refused, "d": refused, "1d-1h": refused, "106752d": refused, "106751d24h": refused,
	} {
		var d rules.Duration
		if err := d.UnmarshalText([]byte(text)); (err != nil) != (want == refused) || err == nil && d.String() != want {
			t.Errorf("duration %q: got %s, %v; want %s", text, d, err, want)
		}
	}
	for text, want := range map[string]string{
		"512MiB": "512MiB", "1.5 gib": "1536MiB", "2G": "2GiB", "1kB": "1000B", "4096": "4KiB", "0": "0B",
		"": refused, "MiB": refused, "-1": refused, "1,5G": refused, "1e9": refused, "0.1": refused, "1..2K": refused, "9000000TiB": refused,
	} {
		var s rules.Size
		if err := s.UnmarshalText([]byte(text)); (err != nil) != (want == refused) || err == nil && s.String() != want {
			t.Errorf("size %q: got %s, %v; want %s", text, s, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(fixture(f))
	f.Add(minimal + "keep = [{gap='a', why='b'}]\nreuse = {}")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := rules.Parse("p.toml", []byte(text))
		if err != nil {
			if fault.Cure(err) == "" || strings.Contains(err.Error(), "\n") {
				t.Fatalf("not one cause and one cure: %q", err)
			}
			return
		}
		if diff := difference(p, parse(t, string(p.Render()))); diff != "" {
			t.Fatal(diff)
		}
	})
}
