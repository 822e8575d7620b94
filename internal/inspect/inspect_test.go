package inspect

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/rules"
)

// inspected returns the summary and the lines for a path whose recorded content
// is was. An empty was means that the baseline has none.
func inspected(t *testing.T, f audit.Finding, was string) string {
	t.Helper()
	f.Surface = audit.File
	got, err := inspector{finding: f, recorded: func(_ string, limit int64) ([]byte, error) {
		if was == "" {
			return nil, fs.ErrNotExist
		}
		return []byte(was[:min(len(was), int(limit))]), nil
	}}.inspect(t.Context(), rules.Scan{})
	if err != nil {
		return "error: " + err.Error()
	}
	return strings.Join(append([]string{got.Summary}, got.Lines...), "\n")
}

func inspectFolder(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func inspectToken() string {
	sum := sha256.Sum256([]byte("inspect"))
	return fmt.Sprintf("%s_%X%x", "ghp", sum[:9], sum[9:18])
}

func inspectKey(seed string) string {
	text := "-----BEGIN " + "PRIVATE KEY-----\n"
	for i := range 20 {
		if i == 10 {
			text += seed + "\n"
		}
		sum := sha256.Sum256([]byte{byte(i)})
		text += base64.RawStdEncoding.EncodeToString(sum[:]) + "\n"
	}
	return text + "-----END " + "PRIVATE KEY-----\n"
}

func TestInspectShowsContentWithoutSecrets(t *testing.T) {
	path := filepath.Join(inspectFolder(t), "file")
	for name, test := range map[string]struct {
		change         audit.Change
		kind           rules.Kind
		was, now, want string
	}{
		"preview":    {audit.Added, rules.Home, "", "a\nuse " + inspectToken(), "preview\na\nuse [redacted]"},
		"diff":       {audit.Modified, rules.Home, "a\nb\n", "a\nc\n", "diff from the baseline\n@@ -1,2 +1,2 @@\n a\n-b\n+c"},
		"mode only":  {audit.Modified, rules.Home, "a\n", "a\n", "the same content as the baseline\na"},
		"guarded":    {audit.Modified, rules.Home, "", "a\n", "preview; the baseline has no copy\na"},
		"deleted":    {audit.Deleted, rules.Home, inspectToken(), "", "as in the baseline\n[redacted]"},
		"empty":      {audit.Added, rules.Home, "", "", "an empty file"},
		"program":    {audit.Modified, rules.Home, "a", "\x7fELF" + inspectToken(), "binary, not shown: an ELF program or library"},
		"UTF-16":     {audit.Added, rules.Home, "", "g\x00h\x00p\x00", "binary, not shown"},
		"inside key": {audit.Modified, rules.Home, inspectKey("AAAA"), inspectKey("BBBB"), "no difference outside what is masked"},
		"passwords": {
			audit.Added, rules.Home, "", "DB_PASSWORD='plum jam' run\ncurl https://ci:plum@example.test/\n",
			"preview\nDB_PASSWORD=[redacted] run\ncurl https://ci:[redacted]@example.test/",
		},
		"other names for them": {
			audit.Added, rules.Home, "", "DB_PASS=plum\nMYSQL_PWD=plum\nSESSION_KEY=plum\npassword:\n  plum\npassword: |\n  plum\nPWD=/srv\nkey: value\nbypass=1\n",
			"preview\nDB_PASS=[redacted]\nMYSQL_PWD=[redacted]\nSESSION_KEY=[redacted]\npassword:\n  [redacted]\npassword: |\n  [redacted]\nPWD=/srv\nkey: value\nbypass=1",
		},
		"credential store": {
			audit.Added, rules.Credential, "", "[default]\nid = plum\ndb:5432:app:ci:plum=jam\ncGx1bQ==\n  \"auth\": \"plum\",\nmachine h password plum\nplum",
			"preview, values masked\n[default]\nid = [redacted]\n[redacted]\n[redacted]\n  \"auth\": [redacted]\nmachine h [redacted]\n[redacted]",
		},
	} {
		if err := os.WriteFile(path, []byte(test.now), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := inspected(t, audit.Finding{Name: path, Change: test.change, Kind: test.kind}, test.was); got != test.want {
			t.Errorf("%s:\n got %q\nwant %q", name, got, test.want)
		}
	}
}

func TestInspectMasksASecretThatCrossesItsLimits(t *testing.T) {
	path := filepath.Join(inspectFolder(t), "file")
	keys := strings.Repeat(inspectKey("AAAA"), inspectRead/len(inspectKey("AAAA"))+2) // masked, these shrink to nearly nothing
	for name, text := range map[string]string{
		"shown": strings.Repeat(".\n", inspectShown/2-10) + inspectToken() + strings.Repeat("\n.", 100),
		"read":  keys,
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got := inspected(t, audit.Finding{Name: path, Change: audit.Added}, "")
		if !strings.Contains(got, "only") || strings.Contains(got, inspectToken()[:10]) || strings.Contains(got, strings.Split(keys, "\n")[1]) {
			t.Errorf("%s: ends in %q", name, got[max(len(got)-200, 0):])
		}
	}
}

func TestInspectFollowsNoLinkAndOpensNoPipe(t *testing.T) {
	dir := inspectFolder(t)
	for _, err := range []error{
		os.MkdirAll(dir+"/real/sub", 0o700), os.WriteFile(dir+"/real/file", []byte("private"), 0o600),
		os.Symlink("real/file", dir+"/link"), os.Symlink("real", dir+"/via"), syscall.Mkfifo(dir+"/pipe", 0o600),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]string{
		"link": "a link to real/file", "pipe": "a named pipe", "via/file": "error: ", "missing": "it has gone",
		"real": "a folder holding\nfile\nsub/", "real/sub": "an empty folder",
	} {
		if got := inspected(t, audit.Finding{Name: dir + "/" + name, Change: audit.Added}, ""); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestInspectMasksArguments(t *testing.T) {
	mask, err := redact.New(rules.Scan{}, false)
	if err != nil {
		t.Fatal(err)
	}
	got := mask.Arguments([]string{"serve", "--port", "80", "--api-key", "plum", "--token=jam", inspectToken()})
	if want := "serve --port 80 --api-key [redacted] --token=[redacted] [redacted]"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInspectHidesValuesThatOnlyAFormatMakesSecret(t *testing.T) {
	folder := inspectFolder(t)
	for name, test := range map[string]struct{ rule, text string }{
		"db.yaml": {"workspace-file", "kind: Secret\nstringData:\n  dsn: hunter\n"},
		"pgpass":  {"workspace-file", "db:5432:shop:ci:hunter\n"},
		"moved":   {"dotenv", "DSN=hunter\n"},
	} {
		path := filepath.Join(folder, name)
		if err := os.WriteFile(path, []byte(test.text), 0o600); err != nil {
			t.Fatal(err)
		}
		got := inspected(t, audit.Finding{Name: path, Change: audit.Added, Kind: rules.Workspace, Rule: test.rule}, "")
		if strings.Contains(got, "hunter") || !strings.Contains(got, "[redacted]") {
			t.Errorf("%s: %s", name, got)
		}
	}
}
