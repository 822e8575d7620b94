package credfile

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// isManifest reports whether a text may hold a Secret, a SealedSecret or a kubeconfig.
func isManifest(text []byte) bool {
	if bytes.Contains(text, []byte("users:")) && bytes.Contains(text, []byte("clusters:")) { // a kubeconfig needs no kind
		return true
	}
	for rest := text; ; {
		var found bool
		_, rest, found = bytes.Cut(rest, []byte("kind"))
		if !found {
			return false
		}
		value := bytes.TrimLeft(rest, "\"' \t")
		if len(value) == 0 || value[0] != ':' {
			continue
		}
		value = bytes.TrimLeft(value[1:], "\"' \t\r\n")
		for _, kind := range []string{"Secret", "SealedSecret", "Config"} {
			if after, ok := bytes.CutPrefix(value, []byte(kind)); ok && (len(after) == 0 || after[0] < '0' || after[0] == '}') {
				return true
			}
		}
	}
}

func parseManifests(text []byte) (*node, error) {
	if isJSON(text) {
		return parseJSON(text)
	}
	return parseSomeYAML(text, isManifest)
}

func parseKubeconfig(text []byte) (*node, error) {
	if isJSON(text) {
		return parseJSON(text)
	}
	return parseYAML(text)
}

func pickKubernetes(p *picker, root *node) {
	for n := range root.all() {
		if len(n.children) == 0 {
			continue
		}
		switch kind := n.get("kind").value; {
		case kind == "Secret":
			pickSecret(p, n)
		case kind == "SealedSecret":
			pickSealed(p, n)
		case n.parent == root && (kind == "Config" || kind == ""):
			pickUsers(p, n)
		}
	}
}

// publicKeys are the parts of a Secret that say whom it is for.
var publicKeys = []string{"username", "user", "login", "email", "host", "hostname", "port", "database", "dbname", "namespace", "region", "type", "name", "known_hosts"}

func pickSecret(p *picker, secret *node) {
	account := secret.get("metadata", "name").value
	take := func(n *node, text string) {
		certificate := strings.HasPrefix(text, "-----BEGIN CERTIFICATE-----") && !strings.Contains(text, "PRIVATE KEY")
		if certificate || slices.Contains(publicKeys, strings.ToLower(n.key)) {
			p.harmless(n)
		} else {
			p.secret(n, text, account)
		}
	}
	for _, n := range secret.get("data").children {
		take(n, cmp.Or(fromBase64(n.value), n.value))
	}
	for _, n := range secret.get("stringData").children {
		take(n, n.value)
	}
}

// pickSealed excuses only what can be ciphertext. A password that was put there unsealed is a secret.
func pickSealed(p *picker, sealed *node) {
	const shortestSealed = 64
	for _, n := range sealed.get("spec", "encryptedData").children {
		if len(n.value) >= shortestSealed && !strings.ContainsFunc(strings.TrimSpace(n.value), outsideBase64) {
			p.harmless(n)
		} else {
			p.secret(n, n.value, sealed.get("metadata", "name").value)
		}
	}
}

func outsideBase64(r rune) bool {
	digit := '0' <= r && r <= '9'
	letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	return !digit && !letter && !strings.ContainsRune("+/= \n", r)
}

// pickUsers takes a kubeconfig's logins, each with the server that a context gives it.
func pickUsers(p *picker, config *node) {
	servers, serverOf := map[string]string{}, map[string]string{}
	for _, cluster := range config.get("clusters").children {
		servers[cluster.get("name").value] = hostIn(cluster.get("cluster", "server").value)
	}
	for _, context := range config.get("contexts").children {
		serverOf[context.get("context", "user").value] = servers[context.get("context", "cluster").value]
	}
	only := ""
	if clusters := config.get("clusters").children; len(clusters) == 1 {
		only = servers[clusters[0].get("name").value]
	}
	for _, user := range config.get("users").children {
		name := user.get("name").value
		p.named(user, cmp.Or(serverOf[name], only, name))
	}
}
