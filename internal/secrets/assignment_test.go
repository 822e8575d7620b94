package secrets

import (
	"slices"
	"strings"
	"testing"
)

func alarms(t *testing.T, s *Scanner, name, text string) int {
	t.Helper()
	hits, err := s.Text(name, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return len(slices.DeleteFunc(hits, func(h Hit) bool { return h.Confidence == Possible }))
}

// Each is a file's name, and a text with PW for the password.
var assignments = [][2]string{
	{"a.js", `const db = connect("postgres://app:PW@db.internal/prod");`},
	{"a.js", `const pw = process.env.DB_PASSWORD || 'PW';`},
	{"a.js", `connect({user:"app",password:"PW"})`},
	{"a.ts", `const dbPassword: string = "PW";`},
	{"a.kt", `val dbPw = "PW"`},
	{"a.py", `DB_PASS = "PW"`},
	{"a.py", `connect(host="h", passwd=b'PW')`},
	{"a.py", `os.environ["PGPASSWORD"] = "PW"`},
	{"a.py", `os.getenv("DB_PASSWORD", "PW")`},
	{"a_test.go", "\tconst password string = `PW`"},
	{"a.go", "\tsecret := []byte(\"PW\")"},
	{"a.go", "\tsql.Open(\"mysql\", \"app:PW@tcp(db)/shop\")"},
	{"a.rs", `const API_KEY: &'static str = "PW";`},
	{"a.c", `static char pwd[] = "PW";`},
	{"a.h", `#define WIFI_PASSWORD "PW"`},
	{"A.java", `source.setPassword("PW");`},
	{"a.php", `define('DB_PASSWORD', 'PW');`},
	{"a.rb", `  :password => 'PW',`},
	{"a.R", `token <- "PW"`},
	{"a.sql", `CREATE USER app WITH PASSWORD 'PW';`},
	{"a.sql", `CREATE USER app IDENTIFIED BY 'PW';`},
	{"a.xml", `<db><password>PW</password></db>`},
	{"a.config", `<add key="SmtpPassword" value="PW"/>`},
	{"a.yaml", "- name: DB_PASSWORD\n  value: \"PW\"\n"},
	{"a.yaml", "db:\n  password: PW # ours\n"},
	{"a.ipynb", `"source": ["password = \"PW\"\n"]`},
	{"Dockerfile", "ENV DB_PASSWORD PW\n"},
	{"a.log", "ran mysql --password PW shop\n"},
	{"a.cs", `Open("Server=db;User Id=app;Password=PW;Port=5")`},
	{"README.md", "```sh\nexport DB_PASSWORD='PW'\n```\n"},
	{"NOTES.md", "- **Password**: `PW`\n"},
	{"a.html", `<a href="https://app:PW@db.internal/">db</a>`},
	{"a.pyc", "\xa7\r\r\n" + strings.Repeat("\x00", 12) + "mysql://app:PW@db/shop\x00"},
}

func TestARandomPasswordIsAnAlarmInAnyFile(t *testing.T) {
	s := scanner(t, Config{})
	for _, password := range []string{shaped(1, "{a32}"), shaped(2, "{a16}"), shaped(3, "{h32}"), shaped(4, "{l20}"), hexless(5, 24), shaped(6, "{a7}!{a6}*{a7}"), shaped(7, "{a9}/{a9}+{a9}=="), shaped(8, "{a14}test{a14}")} {
		for _, c := range assignments {
			text := strings.Replace(c[1], "PW", password, 1)
			if got := alarms(t, s, "/home/ci/logs/"+c[0], text); got != 1 {
				t.Errorf("%s, %q: %d alarms", c[0], text, got)
			}
			if masked := string(s.Mask([]byte(text))); strings.Contains(masked, password[:8]) || strings.Contains(masked, password[len(password)-8:]) {
				t.Errorf("masked as %q", masked)
			}
		}
	}
}

func TestNearlyEveryGeneratedPasswordCountsAsRandom(t *testing.T) {
	const draws = 2000
	for _, c := range []struct {
		alphabet       string
		length, missed int // at most, in a thousand
	}{
		{alphabets["a"], 12, 30}, {alphabets["a"], 16, 15}, {alphabets["a"], 24, 3}, {alphabets["l"], 16, 15}, {alphabets["h"], 32, 1},
		{alphabets["a"][:52], 24, 20}, {alphabets["a"] + "!@#$%^&*()-_=+", 20, 10},
	} {
		missed := 0
		for seed := range uint64(draws) {
			if !randomPassword(drawn(c.alphabet, seed, c.length)) {
				missed++
			}
		}
		t.Logf("%d of %d characters: %d of %d missed", c.length, len(c.alphabet), missed, draws)
		if missed*1000 > c.missed*draws {
			t.Errorf("%d of %q: %d of %d were missed", c.length, c.alphabet, missed, draws)
		}
	}
}

func TestCodeAndExamplesAreNoAlarm(t *testing.T) {
	s := scanner(t, Config{})
	for _, line := range []string{
		`password = getPassword2(x509Cert)`, `password = args.db_password`, `token=e.a(t,n)||r[i],o=1`, `token = m.group(1)[2:-1]`,
		`password = "P@ssw0rd123!"`, `password = "correct-horse-battery-staple"`, `password = "${DB_PASSWORD}"`, `password = "{{ vault_db_pw }}"`,
		`TOKEN = r"[a-zA-Z0-9_]+"`, `secret = "base64EncodedSha256"`, `q = "password="+e.a(t)+"&x"`, `PASSWORD_CHARS = "` + letters(1, 40) + `"`,
		`print(" token:%04x(id:%hhu)/%04x")`, `FUNCTION_PASS("sjljehprepare")`, `token = "blahblahblah"`, `get("https://me:he%2F%2Fo@host/")`,
		`nextPageToken = "` + letters(1, 40) + `"`, `public_key = "` + letters(1, 40) + `"`, `get("https://user:changeme123@host/")`,
		`get("https://registry.test:8443/x7Kq/@scope")`, `sharedSecret := fromHex("` + hexDigits(1, 64) + `")`, `const secretValue = 0x53c237_53c237`,
	} {
		if got := alarms(t, s, "a.py", "\t"+line+"\n"); got != 0 {
			t.Errorf("%q: %d alarms", line, got)
		}
	}
}

func TestARandomPasswordInADependencyIsAHint(t *testing.T) {
	s, password := scanner(t, Config{}), shaped(1, "{a9}#{a9}")
	for _, folder := range []string{"node_modules/a", "go/pkg/mod/a.test/b@v1.2.3", "cache/b@v1.2.3", "venv/lib/python3.12/site-packages/a", ".cargo/registry/src/x/a-1.0.0", ".m2/repository/a/1.0"} {
		for name, text := range map[string]string{
			"a.js": `connect("postgres://app:` + password + `@db/prod")`, "README.md": "    password = '" + password + "'\n",
			"fixture.json": `{"password": "` + password + `"}`, "config/master.key": hexDigits(1, 32), "htpasswd": shaped(1, "a:$2y$10${a53}"),
		} {
			name = "/home/ci/" + folder + "/" + name
			if found(t, s, name, text) == "" || alarms(t, s, name, text) != 0 {
				t.Errorf("%s: want a hint and no alarm, found %q", name, found(t, s, name, text))
			}
		}
	}
	for _, name := range []string{"/home/ci/logs/run-1.2/a.js", "/home/ci/test/a.js", "/home/ci/me@vm/a.js"} {
		if alarms(t, s, name, `pwd = "`+password+`"`) != 1 || s.Class(name) == s.Class("/node_modules/a.js") {
			t.Errorf("%s counts as a dependency", name)
		}
	}
}

func TestShortcutsLockfilesAndChecksumsAreNoSecrets(t *testing.T) {
	s := scanner(t, Config{})
	for _, text := range []string{
		`[{"key": "ctrl+shift+down", "command": "moveLine"}]`, `{"key": "cmd+alt+numpad_add"}`, `key = "Ctrl-Shift-F12"`, `"keys": "ctrl+alt+pagedown"`,
		"org.example:widget-api:3.1.7=default", "+com.google.apis:google-api:v3-rev20230822-2.0.0=compileClasspath,runtimeClasspath",
		`"@acme/auth-token": "0.0.0-20230101-{h8}",`, "google-auth==2.23.0.dev20230101", "  - keyring=23.13.1=py311h{h7}_0",
		`"key": "ctrlcmd+shift+/"`, "'@acme/auth-token': 3.0.0_{b26}", "Cache restored from key: v2-x64-{h64}",
		"example.test/api v1.2.3 h1:{a43}=", "+example.test/oauth2 v0.1.0/go.mod h1:{a43}=",
		"SPEC CHECKSUMS:\n  Firebase: {h40}\n  GTMAppAuth: {h40}\n  SomeToken: {h40}\n", `{"files":{"src/api.rs":"{h64}","src/token.rs":"{h64}"}}`,
		`"api_key_sha256": "{h64}"`, "token_checksum = {h32}", "cacheKey: {h64}", `"auth.js": "sha512-{a86}=="`, `"discord/api.py": "{h64}"`,
		"diff --git a/N b/N\nindex {h40}..{h40} 100644\n+we search with sourcegraph\n", "- See sourcegraph at {h40} too.",
		"GIT binary patch\nliteral 99\nz{a20};pwd={a30};{a9}\nz{a20};key={a30};{a9}\n",
	} {
		if got := found(t, s, "a", shaped(1, text)+"\n"); got != "" {
			t.Errorf("%q: found %s", text, got)
		}
	}
	for _, text := range []string{
		"api.key = {h40}", "api_hash = {h32}", "SRC_ACCESS_TOKEN={h40} # sourcegraph", `{"pid": 7, "authToken": "{h32}"}`, "A_TOKEN={h64}\nSPEC CHECKSUMS:",
		"resolved \"https://ci:{a20}@npm.example.test/a-1.0.0.tgz\"", "checksum: ghp_{a36}",
	} {
		if got := alarms(t, s, "yarn.lock", shaped(1, text)+"\n"); got != 1 {
			t.Errorf("%q: %d alarms", text, got)
		}
	}
}
