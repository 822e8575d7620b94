package credfile

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// pickState takes what Terraform marks as sensitive, and what is named like a secret.
func pickState(p *picker, root *node) {
	for _, state := range root.children {
		for _, output := range state.get("outputs").children {
			if output.get("sensitive").value == "true" || namesSecret(output.key) {
				p.allOf(output.get("value"), "output."+output.key)
			}
		}
		for _, resource := range state.get("resources").children {
			kind := resource.get("type").value
			account := strings.Trim(kind+"."+resource.get("name").value, ".")
			for _, instance := range resource.get("instances").children {
				pickInstance(p, instance, kind, account)
			}
		}
		p.named(state.get("modules"), "") // where versions before 4 keep everything
	}
}

func pickInstance(p *picker, instance *node, kind, account string) {
	sensitive := map[string]bool{"secret_string": true, "secret_data": true, "result": kind == "random_password", "data": strings.HasPrefix(kind, "kubernetes_secret")}
	for _, path := range instance.get("sensitive_attributes").children {
		if len(path.children) == 1 {
			sensitive[path.children[0].get("value").value] = true
		}
	}
	for _, attribute := range instance.get("attributes").children {
		switch key := attribute.key; {
		case key == "client_token", key == "creation_token", key == "bcrypt_hash": // two name a request, and the third repeats "result"
		case sensitive[key], strings.HasSuffix(key, "connection_string"):
			p.allOf(attribute, account)
		default:
			p.named(attribute, account)
		}
	}
}

func (p *picker) allOf(root *node, account string) {
	for n := range root.all() {
		p.secret(n, n.value, account)
	}
}

// mavenEncrypted matches a password under the master password, which is in another file.
var mavenEncrypted = lazily(`\{(?:\[[^\]]*\])?[A-Za-z0-9+/]{40,}={0,2}\}`)

func pickMaven(p *picker, root *node) {
	for _, settings := range root.children {
		if settings.key == "settingsSecurity" { // Maven encrypts this one with a fixed key
			master := settings.get("master")
			p.secret(master, master.value, "master")
		}
		if settings.key != "settings" {
			continue
		}
		for n := range settings.all() {
			switch {
			case n.key == "privateKey": // a path
			case strings.HasSuffix(n.value, "}") && mavenEncrypted().MatchString(n.value):
				p.harmless(n)
			case len(n.children) == 0:
				p.named(n, "")
			}
		}
	}
}

// pickNuGet takes each source's password, and each entry of <apikeys>, whose key is a URL.
func pickNuGet(p *picker, root *node) {
	config := root.get("configuration")
	hosts := map[string]string{}
	for _, source := range config.get("packageSources").children {
		hosts[source.get("key").value] = hostIn(source.get("value").value)
	}
	for _, source := range config.get("packageSourceCredentials").children {
		p.named(source, cmp.Or(hosts[strings.ReplaceAll(source.key, "_x0020_", " ")], source.key))
	}
	for _, entry := range config.get("apikeys").children {
		p.allOf(entry.get("value"), hostIn(entry.get("key").value))
	}
	p.named(config, "")
}

// pickGit takes the logins in URLs, and those in headers.
func pickGit(p *picker, root *node) {
	for n := range root.all() {
		if !strings.EqualFold(n.key, "extraheader") {
			continue
		}
		if name, value, _ := strings.Cut(n.value, ":"); namesSecret(name) || strings.EqualFold(name, "authorization") {
			p.secret(n, value[strings.LastIndexByte(value, ' ')+1:], "")
		}
	}
	p.named(root, "")
}

// pickAuth reads auth.json, a name that Codex, opencode, Cursor, Composer and Podman share.
func pickAuth(p *picker, root *node) {
	for _, document := range root.children {
		for _, entry := range document.children {
			if slices.Contains([]string{"api", "oauth", "wellknown"}, entry.get("type").value) {
				p.named(entry, entry.key, "key", "access", "refresh")
			}
			if slices.Contains([]string{"github-oauth", "gitlab-oauth", "gitlab-token", "bearer"}, entry.key) {
				for _, host := range entry.children {
					p.secret(host, host.value, host.key)
				}
			}
		}
	}
	p.named(root, "")
}

// pickBundler takes the login for a host, which Bundler writes as BUNDLE_GEMS__EXAMPLE__COM.
func pickBundler(p *picker, root *node) {
	for n := range root.all() {
		host, ok := strings.CutPrefix(strings.ToLower(n.key), "bundle_")
		_, password, login := strings.Cut(n.value, ":")
		setting := slices.ContainsFunc([]string{"mirror__", "build__", "local__", "gem__", "path__"}, func(start string) bool { return strings.HasPrefix(host, start) })
		if ok && login && !setting && strings.Contains(host, "__") {
			p.secret(n, password, strings.NewReplacer("___", "-", "__", ".").Replace(host))
		}
	}
	p.named(root, "")
}

// pickStore also knows keys such as "apiKey@https://example.com", which Amp writes.
func pickStore(p *picker, root *node) {
	for n := range root.all() {
		if name, service, ok := strings.Cut(n.key, "@"); ok && namesSecret(name) {
			p.secret(n, n.value, hostIn(service))
		}
	}
	p.named(root, "")
}

// pickCopilot also takes the map of tokens by host and user.
func pickCopilot(p *picker, root *node) {
	for _, document := range root.children {
		for _, key := range []string{"copilot_tokens", "copilotTokens"} {
			p.allOf(document.get(key), "")
		}
	}
	p.named(root, "")
}

// parseCredentials reads AWS's, Cargo's or RubyGems' file of that name. The last starts its keys with a colon.
func parseCredentials(text []byte) (*node, error) {
	if bytes.HasPrefix(text, []byte("#!")) {
		return &node{}, errMalformed
	}
	if bytes.HasPrefix(text, []byte("---")) || bytes.HasPrefix(text, []byte(":")) {
		return parseYAML(text)
	}
	return shellLike.parse(text)
}

func pickCredentials(p *picker, root *node) {
	for n := range root.all() {
		if name, ok := strings.CutPrefix(n.key, ":"); ok {
			p.secret(n, n.value, name)
		}
	}
	p.named(root, "")
}
