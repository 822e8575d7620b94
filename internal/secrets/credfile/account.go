package credfile

import (
	"cmp"
	"strings"
)

var (
	hostInURL = lazily(`^[^/]{0,32}//(?:[^/]*@)?([\w.:\[\]-]+)`)
	hostName  = lazily(`^[a-z0-9-]+(?:\.[a-z0-9-]+)+(?::\d+)?$`)
)

func isHost(text string) bool {
	const longest = 260
	return len(text) <= longest && hostName().MatchString(text)
}

// hostIn returns the host of a URL, or "".
func hostIn(text string) string {
	const longest = 1024
	if len(text) > longest {
		return ""
	}
	if m := hostInURL().FindStringSubmatch(text); m != nil {
		return m[1]
	}
	return ""
}

// accountOf says what a secret is for: the nearest host that the file gives, or
// else the name of the entry that holds it, or its own if that says anything.
func accountOf(secret *node) string {
	const levels = 4
	host, label := hostIn(secret.key), ""
	if host == "" && secret.parent != nil && secret.parent.key != "" && isHost(secret.key) {
		host = secret.key
	}
	for n, level := secret.parent, 0; host == "" && n != nil && level < levels; n, level = n.parent, level+1 {
		host = hostIn(n.key)
		if host == "" && isHost(n.key) {
			host = n.key
		}
		if level == 0 {
			host = cmp.Or(host, hostField(n))
		}
		label = cmp.Or(label, n.get("id").value, n.key)
	}
	if label == "" && len(wordsOf(secret.key)) > 1 {
		label = secret.key
	}
	return cmp.Or(host, label)
}

func hostField(entry *node) string {
	for _, key := range []string{"host", "hostname", "server", "url", "repository", "registry", "service", "serverUrl", "server_url", "startUrl", "endpoint"} {
		if value := entry.get(key).value; value != "" && value != "*" {
			host, _, _ := strings.Cut(value, "/")
			return cmp.Or(hostIn(value), host)
		}
	}
	return ""
}
