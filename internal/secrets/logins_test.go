package secrets

import (
	"bytes"
	"crypto/aes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/scrub/scrub/internal/secrets/credfile"
)

// login is a credential file with one secret, which stands at one of the marks that fill knows.
type login struct{ name, text, want string }

const kubeconfig = `apiVersion: v1
clusters:
- cluster: {server: "https://k8s.example.test:6443", certificate-authority-data: Y2VydGlmaWNhdGU=}
  name: a
- cluster: {server: "https://other.example.test"}
  name: b
contexts:
- context: {cluster: a, user: ci}
  name: ci
kind: Config
users:
- name: ci
  user:
`

// Each want is the line, and the service.
var logins = []login{
	{".pypirc", "[distutils]\nindex-servers =\n  own\n\n[own]\nrepository = https://pypi.example.test/x\nusername = ci\npassword = <raw>\n", "8 a Python index, pypi.example.test"},
	{".pypirc", "[own]\nPassword:\t<raw>  \n", "2 a Python index, own"},
	{".pypirc.bak", "[own]\npassword =\n    <raw>\n", "3 a Python index, own"},
	{".config/pip/pip.conf", "[global]\nindex-url = https://ci:<word>@pypi.example.test/simple\n", "2 a Python index, pypi.example.test"},
	{".pgpass", "# local\ndb.example.test:5432:shop:ci:<colons>\n", "2 PostgreSQL, db.example.test"},
	{".my.cnf", "!includedir /etc/mysql\n[client]\nskip-ssl\nhost = db.example.test\npassword = \"<word>\" # ours\n", "5 MySQL, db.example.test"},
	{".my.cnf", "[client]\npassword=<raw>\n", "2 MySQL, client"},
	{".netrc", "machine api.example.test\n  login ci\n  password <word>\n", "3 api.example.test"},
	{".git-credentials", "https://ci:<word>@git.example.test\n", "1 git, git.example.test"},
	{"w/.git/config", "[remote \"origin\"]\n\turl = https://ci:<word>@git.example.test/a.git\n", "2 git, git.example.test"},
	{".gitconfig", "[http \"https://git.example.test/\"]\n\textraHeader = PRIVATE-TOKEN: <word>\n", "2 git, git.example.test"},
	{".gitconfig", "[url \"https://ci:<word>@git.example.test/\"]\n\tinsteadOf = https://git.example.test/\n", "1 git, git.example.test"},
	{".config/gh/hosts.yml", "git.example.test:\n    user: ci\n    oauth_token: <json>\n", "3 GitHub, git.example.test"},
	{".npmrc", "//npm.example.test/:_authToken=<raw>\n", "1 npm, npm.example.test"},
	{".yarnrc.yml", "npmRegistries:\n  //npm.example.test:\n    npmAuthToken: <json>\n", "3 Yarn, npm.example.test"},
	{".m2/settings.xml", "<?xml version=\"1.0\" encoding=\"ISO-8859-1\"?>\n<settings><servers><server>\n<password>\n  <xml>\n</password><id>releases</id><privateKey>/a/b</privateKey></server></servers></settings>", "4 Maven, releases"},
	{"ci.xml", "<settings><servers><server><id>releases</id><password><![CDATA[<raw>]]></password></server></servers></settings>", "1 Maven, releases"},
	{".m2/settings-security.xml", "<settingsSecurity><master><xml></master></settingsSecurity>", "1 Maven, master"},
	{".gradle/gradle.properties", "org.gradle.jvmargs=-Xmx2g\nnexusUser=ci\nnexusPassword : <raw>\n", "3 Gradle, nexusPassword"},
	{"NuGet.Config", "<configuration><packageSources><add key=\"own\" value=\"https://nuget.example.test/v3\"/></packageSources>\n<packageSourceCredentials><own>\n" +
		"<add key=\"Username\" value=\"ci\"/>\n<add value=\"<xml>\" key=\"ClearTextPassword\"></add>\n</own></packageSourceCredentials></configuration>", "4 NuGet, nuget.example.test"},
	{"nuget.config", "<configuration><apikeys><add key=\"https://nuget.example.test\" value=\"<xml>\"/></apikeys></configuration>", "1 NuGet, nuget.example.test"},
	{".cargo/credentials.toml", "[registries.own]\ntoken = <json>\n", "2 Cargo, own"},
	{".cargo/credentials", "registries = { own = { token = <json> } }\n", "1 Cargo, own"},
	{".gem/credentials", "---\n:own: <json>\n", "2 RubyGems, own"},
	{"moved/credentials", "---\n:own: <json>\n", "2 own"},
	{"moved/config", strings.Replace(kubeconfig, "kind: Config", "", 1) + "    password: <json>\n", "14 Kubernetes, k8s.example.test:6443"},
	{".npmrc", "//npm.example.test/:_auth = <raw>\n", "1 npm, npm.example.test"},
	{".bundle/config", "---\nBUNDLE_PATH: vendor\nBUNDLE_GEMS__EXAMPLE__TEST: \"ci:<word>\"\n", "3 Bundler, gems.example.test"},
	{".composer/auth.json", `{"github-oauth": {"git.example.test": "<word>"}}`, "1 git.example.test"},
	{".docker/config.json", `{"auths": {"r.example.test": {"auth": "<basic>"}}}`, "1 a container registry, r.example.test"},
	{"anything", `{"auths": {"r.example.test": {"identitytoken": <json>}}}`, "1 a container registry, r.example.test"},
	{".kube/config", kubeconfig + "    token: <json>\n", "14 Kubernetes, k8s.example.test:6443"},
	{"anything", kubeconfig + "    exec: {env: [{name: OIDC_SECRET, value: <json>}]}\n", "14 Kubernetes, k8s.example.test:6443"},
	{"db.yaml", "apiVersion: v1\ndata:\n  username: YWRtaW5pc3RyYXRvcg==\n  pw: <base64>\n" + strings.Repeat("# a comment\n", 40) + "kind: Secret\nmetadata:\n  name: db\n", "4 Kubernetes, db"},
	{"all.yml", "kind: Broken\n  {{ if }}: [\n---\nstringData:\n  dsn: <json>\nmetadata: {name: db}\nkind: 'Secret'\n", "5 Kubernetes, db"},
	{"list.json", `{"items": [{"data": {"a": "<base64>"}, "kind": "Secret", "metadata": {"name": "db"}}], "kind": "List"}`, "1 Kubernetes, db"},
	{"sealed.yaml", "kind: SealedSecret\nmetadata: {name: db}\nspec:\n  encryptedData:\n    pw: <json>\n", "5 Kubernetes, db"},
	{"terraform.tfstate", `{"version": 4, "resources": [{"type": "random_password", "name": "db", "instances": [{"attributes": {"id": "none", "result": <json>}}]}]}`, "1 Terraform state, random_password.db"},
	{"a.tfstate.backup", `{"outputs": {"dsn": {"value": <json>, "sensitive": true}, "ip": {"value": "10.0.0.1"}}}`, "1 Terraform state, output.dsn"},
	{"state", `{"terraform_version": "1.9.0", "resources": [{"type": "a", "name": "b", "instances": [{"attributes": {"value": <json>}, ` +
		`"sensitive_attributes": [[{"type": "get_attr", "value": "value"}]]}]}]}`, "1 Terraform state, a.b"},
	{".terraform.d/credentials.tfrc.json", `{"credentials": {"tf.example.test": {"token": <json>}}}`, "1 Terraform, tf.example.test"},
	{".aws/credentials", "[prod]\naws_access_key_id = unknown\naws_secret_access_key = <raw>\n", "3 AWS, prod"},
	{".aws/sso/cache/a.json", `{"startUrl": "https://sso.example.test/start", "accessToken": <json>}`, "1 AWS, sso.example.test"},
	{"adc", `{"type": "authorized_user", "refresh_token": <json>}`, "1 Google Cloud, refresh_token"},
	{".azure/msal_token_cache.json", `{"RefreshToken": {"A": {"credential_type": "RefreshToken", "secret": <json>}}}`, "1 Azure, A"},
	{".vault-token", "<raw>", "1 Vault"},
	{".claude/.credentials.json", `{"claudeAiOauth": {"accessToken": <json>, "expiresAt": 1, "scopes": ["user:inference"]}}`, "1 Claude Code, claudeAiOauth"},
	{".claude.json", `{"mcpServers": {"db": {"env": {"DB_PASSWORD": <json>}}}}`, "1 Claude Code, env"},
	{".codex/auth.json", `{"OPENAI_API_KEY": null, "tokens": {"refresh_token": <json>, "account_id": "a"}}`, "1 Codex, tokens"},
	{".gemini/oauth_creds.json", `{"token_type": "Bearer", "refresh_token": <json>}`, "1 Gemini CLI, refresh_token"},
	{".copilot/config.json", "// This file is managed.\n{\"copilotTokens\": {\"https://git.example.test:ci\": <json>}}", "2 Copilot, git.example.test:ci"},
	{"opencode/auth.json", `{"groq": {"type": "api", "key": <json>}}`, "1 opencode, groq"},
	{"amp/secrets.json", `{"apiKey@https://amp.example.test/": <json>}`, "1 Amp, amp.example.test"},
	{"goose/secrets.yaml", "OWN_PROVIDER: <json>\n", "1 Goose, OWN_PROVIDER"},
}

// fill puts a password in a file, as that file's syntax writes it.
func fill(text, password string) string {
	quoted, _ := json.Marshal(password)
	return strings.NewReplacer(
		"<raw>", password, "<json>", string(quoted), "<xml>", html.EscapeString(password), "<base64>", b64(password), "<basic>", b64("ci:"+password),
		"<colons>", strings.NewReplacer(`\`, `\\`, ":", `\:`).Replace(password), "<word>", "k!"+letters(1, 5),
	).Replace(text)
}

func inUTF16(text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		out = binary.LittleEndian.AppendUint16(out, unit)
	}
	return string(out)
}

func TestAnyPasswordInACredentialFileIsCertain(t *testing.T) {
	passwords := []string{letters(1, 7) + "#" + letters(2, 6) + "%!", "hunter", letters(3, 24), "`a=b;c:d&<\\", "$ecret{1}", "pä$$ wörd", "${" + letters(4, 5)}
	savings := map[string]func(string) string{
		"plain":  func(text string) string { return text },
		"CRLF":   func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16": inUTF16,
	}
	s := scanner(t, Config{})
	for _, c := range logins {
		for _, password := range passwords {
			for how, save := range savings {
				hits, err := s.Text("/home/ci/"+c.name, []byte(save(fill(c.text, password))))
				var got []string
				for _, h := range hits {
					if h.Confidence == Certain {
						got = append(got, fmt.Sprint(h.Line, " ", h.Service))
					}
				}
				if err != nil || len(got) != 1 || len(hits) != 1 || got[0] != c.want {
					t.Errorf("%s with %q, %s: got %+v, %v; want %q", c.name, password, how, hits, err, c.want)
				}
			}
		}
	}
}

func TestCredentialFilesWithoutASecretAreSpared(t *testing.T) {
	sealed := b64("\x02\x00" + letters(1, 560))
	sops := "ENC[AES256_GCM,data:" + letters(1, 9) + "keyA=,iv:" + b64(letters(2, 32)) + ",tag:" + b64(letters(3, 16)) + ",type:str]"
	for _, c := range [][2]string{
		{".pypirc", "[pypi]\nusername = __token__\n# password = hunter\npassword =\n"},
		{".pypirc", "[pypi]\npassword = <your token>\n"},
		{".npmrc", "//npm.example.test/:_authToken=${NPM_TOKEN}\nalways-auth=true\n"},
		{".npmrc", ""},
		{".my.cnf", "[client]\npassword\n[mysqld]\ndefault_password_lifetime = 0\nssl-key = /a/b\n"},
		{".pgpass", "# host:port:database:user:password\n"},
		{".m2/settings.xml", "<settings><servers><server><password>${env.PW}</password></server>\n<!-- <password>hunter</password> --></servers></settings>"},
		{".m2/settings.xml", "<settings><servers><server><password>{" + b64(letters(1, 32)) + "}</password></server></servers></settings>"},
		{"nuget.config", `<configuration><packageSourceCredentials><a><add key="ClearTextPassword" value="%PW%"/></a></packageSourceCredentials></configuration>`},
		{".docker/config.json", `{"auths": {"r.example.test": {}}, "credsStore": "pass"}`},
		{".git/config", "[remote \"origin\"]\n\turl = https://ci@git.example.test/a.git\n[credential]\n\thelper = store\n"},
		{".kube/config", kubeconfig + "    tokenFile: /run/token\n    client-key-data: DATA+OMITTED\n"},
		{".env", "PORT=3000\nTOKEN_URL=https://example.test\nNEXT_PUBLIC_TOKEN=abc\nPASSWORD=\nAPI_KEY=your_api_key_here\n"},
		{".codex/auth.json", `{"OPENAI_API_KEY": null}`},
		{"locales/de/auth.json", `{"password": "Passwort", "forgotPassword": "Passwort vergessen?", "token": "令牌"}`},
		{"a.tfstate", `{"resources": [{"type": "a", "instances": [{"attributes": {"password": null, "http_tokens": "required", "client_token": "a"}}]}]}`},
		{"map.yaml", "kind: ConfigMap\ndata:\n  mode: fast\n"},
		{"binding.yaml", "kind: Gateway\nspec:\n  refs:\n  - kind: Secret\n    name: tls\n"},
		{"sealed.yaml", "kind: SealedSecret\nspec:\n  encryptedData:\n    password: " + sealed + "\n    api_key: Ag" + letters(2, 120) + "\n  template: {type: Opaque}\n"},
		{"template.yaml", "{{ if .on }}\nkind: SealedSecret\nspec:\n  encryptedData:\n    password: " + sealed + "\n{{ end }}\n"},
		{"sops.yaml", "kind: Secret\ndata:\n  password: " + sops + "\n"},
		{"values.yaml", "password: " + sops + "\n"},
	} {
		if got := found(t, scanner(t, Config{}), "/home/ci/"+c[0], c[1]); got != "" {
			t.Errorf("%s: found %s in %.200q", c[0], got, c[1])
		}
	}
}

func TestATokenBesideCiphertextIsFound(t *testing.T) {
	text := "kind: SealedSecret\nmetadata:\n  annotations: {a: " + token(1) + "}\nspec:\n  encryptedData:\n    password: Ag" + letters(2, 120) + "\n"
	if got := found(t, scanner(t, Config{}), "sealed.yaml", text); got != "github-pat:3" {
		t.Errorf("found %q", got)
	}
}

// A policy that accepted what a rule found must not meet the same value under a new fingerprint.
func TestAFormatKeepsTheFingerprintThatARuleGave(t *testing.T) {
	password := letters(1, 24)
	routable := "glpat" + "-" + letters(2, 40) + ".01." + hexless(3, 9)
	for _, c := range []struct{ name, text, secret string }{
		{".pypirc", "[a]\npassword = " + password + "\n", password},
		{".netrc", "machine a.test login ci password \"a b\"\n", `"a b"`},
		{".docker/config.json", `{"auths": {"r": {"auth": "` + b64("ci:"+password) + `"}}}`, b64("ci:" + password)},
		{"a.yaml", "kind: Secret\ndata:\n  pw: " + b64("hunter#2!") + "\n", "pw: " + b64("hunter#2!")},
		{"a", routable + "\n", routable[:26]},
	} {
		plain := scanner(t, Config{})
		s := scanner(t, Config{Accept: []string{plain.fingerprint(c.secret)}})
		if before, after := found(t, plain, c.name, c.text), found(t, s, c.name, c.text); before == "" || after != "" {
			t.Errorf("%s: found %q, and %q once accepted", c.name, before, after)
		}
	}
	if got := string(scanner(t, Config{}).Mask([]byte(routable))); got != "[redacted]" {
		t.Errorf("masked as %q", got)
	}
}

func TestAServiceShowsNoSecretAndIsPlainText(t *testing.T) {
	for _, section := range []string{"hunter#2", "own-hunter2", token(1), "a\x1b[2Jb", strings.Repeat("a", 500)} {
		password := strings.TrimPrefix(section[:min(len(section), 11)], "own-")
		if section == token(1) || strings.HasPrefix(section, "a") {
			password = "other"
		}
		hits, err := scanner(t, Config{}).Text(".pypirc", []byte("["+section+"]\npassword = "+password+"\n"))
		if err != nil || len(hits) == 0 || hits[len(hits)-1].Service != "a Python index" {
			t.Errorf("%q: got %+v, %v", section, hits, err)
		}
	}
}

func TestMySQLsObfuscatedLoginIsRead(t *testing.T) {
	key := []byte(letters(1, 16))
	cipher := must(aes.NewCipher(key))
	data := append(append(make([]byte, 4), key...), 0, 0, 0, 0)
	for _, line := range []string{"[client]\n", "password = \"a#b\"\n"} {
		padding := aes.BlockSize - len(line)%aes.BlockSize
		block := append([]byte(line), bytes.Repeat([]byte{byte(padding)}, padding)...)
		for at := 0; at < len(block); at += aes.BlockSize {
			cipher.Encrypt(block[at:], block[at:])
		}
		data = append(binary.LittleEndian.AppendUint32(data, uint32(len(block))), block...)
	}
	s := scanner(t, Config{})
	if hits, err := s.Text(".mylogin.cnf", data); err != nil || len(hits) != 1 || hits[0].Fingerprint != s.fingerprint("a#b") {
		t.Errorf("got %+v, %v", hits, err)
	}
}

func TestACredentialFileIsReadAcrossWindows(t *testing.T) {
	const lines = 3 * windowSize / 8
	s := scanner(t, Config{})
	state := `{"outputs": {` + strings.Repeat("       \n", lines) + `"a": {"sensitive": true, "value": "a#b"}}}`
	manifests := strings.Repeat("# .....\n", lines) + "---\nkind: Secret\nstringData: {a: b#c}\n"
	if got, want := found(t, s, "a.tfstate", state), fmt.Sprint("terraform-secret:", lines+1); got != want {
		t.Errorf("found %q, want %q", got, want)
	}
	if got, want := found(t, s, "all.yaml", manifests), fmt.Sprint("kubernetes-credential:", lines+3); got != want {
		t.Errorf("found %q, want %q", got, want)
	}
}

func TestACredentialFileThatCannotBeReadIsNotClean(t *testing.T) {
	for _, c := range []struct {
		name, text string
		hits       int
	}{
		{".codex/auth.json", `{"refresh_token": "a#b", "id_token": "cut of`, 1},
		{".codex/auth.json", strings.Repeat("[", 1<<20), 0},
		{"a.tfstate", "[" + strings.Repeat("1,", 1<<20) + "1]", 0},
		{"a.tfstate", strings.Repeat(" ", credfile.MaxSize) + "{}", 0},
		{".kube/config", "users: [hunter", 0},
		{".kube/config", strings.Repeat("[", 1<<19), 0},
		{".m2/settings.xml", strings.Repeat("<a>", 1<<17), 0},
		{".cargo/credentials.toml", "a = " + strings.Repeat("[", 1<<17), 0},
		{".npmrc", strings.Repeat("a=b\n", 1<<20), 0},
	} {
		hits, err := scanner(t, Config{}).Text(c.name, []byte(c.text))
		if _, ok := errors.AsType[Opaque](err); !ok || len(hits) != c.hits || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s, %.20q: got %+v, %v", c.name, c.text, hits, err)
		}
	}
}

func TestAliasesCannotMultiplyADocument(t *testing.T) {
	text := "kind: Secret\npw: &a0 a#b\n"
	for i := range 40 {
		text += fmt.Sprintf("k%d: &a%d [*a%d, *a%d, *a%d]\n", i, i+1, i, i, i)
	}
	if got := found(t, scanner(t, Config{}), "a.yaml", text+"stringData: {a: *a0, b: *a40}\n"); got != "kubernetes-credential:43" {
		t.Errorf("found %q", got)
	}
}

func FuzzCredentialFiles(f *testing.F) {
	for i, c := range logins {
		f.Add(uint8(i), fill(c.text, "a#b"))
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		format := credfile.ByName(logins[int(which)%len(logins)].name)
		if format == nil {
			format = credfile.ByName(".mylogin.cnf")
		}
		content, _ := format.Read([]byte(text))
		for _, v := range content.Values {
			if v.Text == "" || v.Start < 0 || v.End <= v.Start {
				t.Errorf("got %+v", v)
			}
		}
	})
}
