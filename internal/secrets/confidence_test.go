package secrets

import (
	"fmt"
	"strings"
	"testing"
)

func hexDigits(seed uint64, n int) string { return drawn("0123456789abcdef", seed, n) }

func TestConfidenceFollowsContentAndContext(t *testing.T) {
	secret := letters(1, 32)
	variable, code := "API_KEY="+secret+"\n", "api_key = \""+secret+"\"\n"
	weak := "cipher_key = \"" + secret + "\"\n" // the name does not say that it is secret
	vectors := `{"pt": "` + hexDigits(1, 32) + `", "ct": "` + hexDigits(2, 32) + `", "key": "%s"}`
	encoded := letters(2, 76) + "\n" + letters(3, 40) + "+EAAA" + letters(4, 31) + "\n"
	alphabet := "ghp" + "_abcdefghijklmnopqrstuvwxyz0123456789\n"
	for _, c := range []struct {
		name, text string
		want       Confidence
	}{
		{"a.go", "// " + token(1), Certain},
		{"docs/a.md", "```\n" + token(1) + "\n```\n", Certain},
		{"a.py", `curl -H "Authorization: Bearer ` + token(1) + `" x`, Certain},
		{"a", "https://host/" + "AKIA" + strings.ToUpper(hexless(1, 16)) + "\n", Certain},

		{".env", variable, Likely},
		{".env", "DB_PASSWORD=a#b\n", Likely},
		{"", variable, Likely},
		{"build.log", variable, Likely},
		{"http.log", "> Authorization: Bearer " + secret + "\n", Likely},
		{".bash_history", "export " + variable, Likely},
		{".bash_history", "git clone https://ci:" + secret + "@host/a\n", Likely},
		{"deploy.sh", variable, Likely},
		{"app.ini", code, Likely},
		{"wp-config.php", code, Likely},
		{"core", "\x7fELF\x02\x01\x01" + strings.Repeat("\x00", 9) + "\x04\x00" + variable, Likely},
		{"keys.json", `{"key": "` + hexDigits(3, 32) + `"}`, Likely},
		{"a.json", fmt.Sprintf(vectors, secret), Likely},
		{"a.log", alphabet, Likely},
		// No folder excuses, and no ending that the content belies.
		{"testdata/.env", variable, Likely},
		{"node_modules/a/docs/test/a.yaml", "api_key: " + secret + "\n", Likely},
		{"a.go", variable, Likely},
		{"a.py", "export API_KEY=\"" + secret + "\"\n", Likely},
		{"a.js", "2026-01-02T03:04:05Z using " + code, Likely},
		{"a.py", "#!/bin/sh\n" + code, Likely},
		{"README.md", variable, Likely},
		{"notes.md", "```\n```\n" + code, Likely},
		{".aider.chat.history.md", "> set " + code, Likely},
		{"memory/db.md", "- the " + code, Likely},

		{"a.go", "\t" + weak, Possible},
		{"a.py", weak, Possible},
		{"a.py", "get('https://ci:opensesame@host/a')\n", Possible},
		{"tool", "#!/usr/bin/env python3\n" + weak, Possible},
		{"README.md", "Run:\n```sh\n" + weak + "```\n", Possible},
		{"README.md", "```sh\n" + alphabet + "```\n", Possible},
		{"a.rst", "Run::\n\n    " + weak, Possible},
		{"a.pyc", "\xa7\r\r\n" + strings.Repeat("\x00", 12) + weak, Possible},
		{"tool", "\x7fELF\x02\x01\x01" + strings.Repeat("\x00", 9) + "\x02\x00" + weak, Possible},
		{"a.json", fmt.Sprintf(vectors, hexDigits(3, 32)), Possible},
		{"a.txt", "exec tool\n-- settings --\n" + weak, Possible},
		{"a.b64", encoded, Possible},
	} {
		hits, err := scanner(t, Config{}).Text(c.name, []byte(c.text))
		if err != nil || len(hits) != 1 || hits[0].Confidence != c.want {
			t.Errorf("%s, %q: got %+v, %v; want confidence %d", c.name, c.text, hits, err, c.want)
		}
	}
}

func TestAClassFollowsWhatANameDecides(t *testing.T) {
	s, seen := scanner(t, Config{}), map[string]string{}
	for _, name := range []string{"a", "a.go", "a.md", ".pgpass", ".my.cnf", ".codex/auth.json", "opencode/auth.json", "auth.json"} {
		if other, taken := seen[s.Class(name)]; taken {
			t.Errorf("%s has the class of %s", name, other)
		}
		seen[s.Class(name)] = name
	}
}

func TestAnOperatorsRuleIsNeverLow(t *testing.T) {
	s := scanner(t, Config{RulesFile: write(t, "[[rules]]\nid = 'acme-generic'\nregex = 'acme-\\d{6}'\n")})
	if hits, err := s.Text("a.go", []byte("// acme-123456")); err != nil || len(hits) != 1 || hits[0].Confidence != Likely {
		t.Errorf("got %+v, %v", hits, err)
	}
}

func TestNoNumberOfHintsEndsAScanOrHidesASecret(t *testing.T) {
	var text strings.Builder
	for i := range uint64(2 * maxHits) {
		fmt.Fprintf(&text, "\tcipher_key = %q\n", letters(i, 40))
	}
	hits, err := scanner(t, Config{}).Text("a.go", []byte(text.String()+token(1)))
	if err != nil || len(hits) != maxHits+1 || hits[maxHits].Confidence != Certain {
		t.Errorf("got %d hits, %v", len(hits), err)
	}
}

func TestTokensAreFoundByTheirPrefixWhereverTheyStand(t *testing.T) {
	body := func(n int) string { return "test" + letters(1, n-11) + "example" } // both are stop words
	tokens := map[string]string{
		"anthropic-oauth-token":      "sk-ant-" + "oat01-" + body(93) + "AA",
		"anthropic-token":            "sk-ant-" + "sid01-" + body(95),
		"anthropic-api-key":          "sk-ant-" + "api03-" + body(93) + "AA",
		"npm-access-token":           "npm" + "_" + body(36),
		"openai-project-key":         "sk-" + "proj-" + body(156),
		"openrouter-api-key":         "sk-or-" + "v1-" + hexDigits(1, 64),
		"groq-api-key":               "gsk" + "_" + body(52),
		"xai-api-key":                "xai" + "-" + body(80),
		"cerebras-api-key":           "csk" + "-" + body(48),
		"together-api-key":           "tgp" + "_v1_" + body(43),
		"replicate-api-token":        "r8" + "_" + body(37),
		"nvidia-api-key":             "nvapi" + "-" + body(64),
		"huggingface-token":          "hf" + "_" + body(33) + "7",
		"langsmith-api-key":          "lsv2" + "_pt_" + hexDigits(1, 32) + "_" + hexDigits(2, 10),
		"pinecone-api-key":           "pcsk" + "_" + letters(2, 6) + "_" + body(63),
		"tavily-api-key":             "tvly" + "-dev-" + body(32),
		"wandb-api-key":              "wandb" + "_v1_" + body(77),
		"google-oauth-access-token":  "ya29" + "." + body(200),
		"google-oauth-refresh-token": "1/" + "/0" + body(100),
		"google-api-key":             "AQ" + ".Ab8RN6" + body(44),
		"supabase-access-token":      "sbp" + "_" + hexDigits(1, 40),
		"supabase-secret-key":        "sb_" + "secret_" + body(22) + "_" + letters(2, 8),
		"vercel-token":               "vcp" + "_" + body(56),
		"neon-api-key":               "napi" + "_" + body(64),
		"docker-access-token":        "dckr" + "_pat_" + body(27),
		"tailscale-key":              "tskey" + "-auth-" + letters(2, 17) + "-" + body(32),
		"buildkite-token":            "bkua" + "_" + body(53),
		"circleci-token":             "CCIPAT" + "_" + body(22) + "_" + hexDigits(1, 40),
		"gitlab-routable-token":      "glagent" + "-" + body(40) + ".01." + hexless(1, 9),
		"testpypi-upload-token":      "pypi" + "-AgENdGVzdC5weXBpLm9yZ" + body(100),
	}
	for rule, shape := range tokenShapes {
		tokens[rule] = shaped(1, shape)
	}
	for _, r := range builtin().rules {
		if r.yields && !r.generic() && tokens[r.ID] == "" {
			t.Errorf("%s has no example", r.ID)
		}
	}
	s := scanner(t, Config{})
	for rule, token := range tokens {
		for _, place := range []string{"%s", "KEY_FOR_API=%s\n", "Authorization: Bearer %s\n", `{"text": "use\n%s\n"}`, `"{\"a\": \"%s\"}"`, "f(%s, 1)", "<a>%s</a>", "?a=%s&b"} {
			hits, err := s.Text("a.js", fmt.Appendf(nil, place, token))
			foundOnce := err == nil && len(hits) == 1
			if !foundOnce || hits[0].Rule != rule || hits[0].Confidence != Certain || hits[0].Fingerprint != s.fingerprint(token) {
				t.Errorf("%s in %q: got %+v, %v", rule, place, hits, err)
			}
		}
	}
}

func TestProseAndPlaceholdersAreSpared(t *testing.T) {
	for _, text := range []string{
		"type line struct {\n\tmachine  string\n\tlogin    string\n\tpassword string\n}\n",
		"The default login and password are printed.", "By default password based login is off.",
		"https://me:YOUR_PASSWORD@example.com", "Authorization: Bearer YOUR_ACCESS_TOKEN_GOES_HERE",
		"sk-ant-" + "oat01-" + strings.Repeat("x", 95), "sk-ant-" + "oat01-put-your-own-token-here-before-you-start-anything", "gsk" + "_" + strings.Repeat("0", 52),
	} {
		if got := found(t, scanner(t, Config{}), "a", text); got != "" {
			t.Errorf("%q: found %s", text, got)
		}
	}
}
