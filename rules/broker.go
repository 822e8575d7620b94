package rules

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
)

// Broker has scrub keep the value of a --secret, and add it to the task's requests to one upstream.
type Broker struct {
	Secret      string   `toml:"secret"`       // the variable's name
	URL         string   `toml:"url"`          // the upstream; only paths below its own are reached
	URLVariable string   `toml:"url_variable"` // tells the task where to send its requests instead
	Methods     []string `toml:"methods"`      // none means all
	Paths       []string `toml:"paths"`        // globs, whole or from the URL's path on; none means all
}

// checkBroker never quotes the secret or the URL, since a key may have been pasted into either.
func (p *Policy) checkBroker(at string, b Broker) *problem {
	missing := cmp.Or(required(at, "secret", b.Secret, "MODEL_KEY"), required(at, "url", b.URL, "https://host/path"), required(at, "url_variable", b.URLVariable, "MODEL_URL"))
	address, err := url.Parse(b.URL)
	switch {
	case missing != nil:
		return missing
	case !variableName(b.Secret):
		return problemf(below(at, "secret"), `name the variable, as in secret = "MODEL_KEY"`, "broker.secret is not the name of a variable")
	case !variableName(b.URLVariable):
		return problemf(below(at, "url_variable"), `name the variable, as in url_variable = "MODEL_URL"`, "broker.url_variable is not the name of a variable")
	case slices.ContainsFunc(p.Broker, func(other Broker) bool { return other.Secret == b.URLVariable }):
		return problemf(below(at, "url_variable"), "name the variable from which the client takes its base URL", "broker.url_variable is also a broker's secret")
	case hasOwnMeaning(b.URLVariable):
		return problemf(below(at, "url_variable"), "name the variable from which the client takes its base URL; a broker is no proxy",
			"broker.url_variable cannot be %s, which the task needs for something else", b.URLVariable)
	case err != nil || address.Hostname() == "" || address.Scheme != "https" && address.Scheme != "http":
		return problemf(below(at, "url"), `write it as "https://host/path"`, "broker.url is not an HTTP address")
	case address.Scheme == "http" && !loopback(address.Hostname()):
		return problemf(below(at, "url"), "use https; plain http is only for this machine's own address", "broker.url would send the key unencrypted")
	case address.User != nil || strings.ContainsAny(b.URL, "?#"):
		return problemf(below(at, "url"), "leave that to the task's requests", "broker.url has a login, a query or a fragment")
	}
	return cmp.Or(each(below(at, "methods"), b.Methods, checkMethod), each(below(at, "paths"), b.Paths, checkRequestPath))
}

// hasOwnMeaning reports whether a variable names a proxy, or is one that scrub or a login sets for every task.
func hasOwnMeaning(name string) bool {
	proxy := slices.ContainsFunc([]string{"http", "https", "ftp", "all", "no", "grpc", "npm_config", "pip", "yarn", "env"}, func(kind string) bool {
		return strings.HasSuffix("_"+strings.ToLower(name), "_"+kind+"_proxy")
	})
	return proxy || strings.HasPrefix(name, "SCRUB_") || slices.Contains([]string{"PATH", "HOME", "PWD", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR"}, name)
}

func checkMethod(at, method string) *problem {
	return oneOf(at, method, "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
}

func checkRequestPath(at, glob string) *problem {
	if !strings.HasPrefix(glob, "/") {
		return problemf(at, `write it as "/v1/messages" or "/v1/models/*"`, "%s: %.200q does not start with a slash", shown(at), glob)
	}
	return checkGlob(at, glob)
}
