package broker

import (
	"encoding/base64"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/pattern"
)

// dropped are the headers that no request keeps.
var dropped = []string{
	"Accept-Encoding", "Range", "If-Range", "Connection", "Upgrade", // an echo of the key must come whole, in a form that can be read
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url", // some servers put these before the request's line
}

// judge returns the status with which to refuse a request, or 0. No reason quotes the request.
func (b *Broker) judge(r *http.Request) (status int, why string) {
	methods, hasDummy := b.entry.Methods, b.swap(r.Header.Clone())
	switch {
	case !hasDummy:
		return http.StatusUnauthorized, "no header has the value of $" + b.entry.Secret
	case r.Method == http.MethodConnect, r.Method == http.MethodTrace, len(methods) > 0 && !slices.Contains(methods, r.Method):
		return http.StatusForbidden, "the [[broker]] entry does not allow its method"
	case !isPlain(r.URL.Path):
		return http.StatusForbidden, "its path could be read in more than one way"
	case !b.allows(b.upstream.Path, r.URL.Path), !b.allows(b.upstream.EscapedPath(), r.URL.EscapedPath()) && hasEscapedSlash(r.URL.EscapedPath()):
		return http.StatusForbidden, "the [[broker]] entry does not allow its path"
	case strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		return http.StatusUpgradeRequired, "it asks for a WebSocket, in which the key could not be masked"
	}
	return 0, ""
}

func hasEscapedSlash(path string) bool { return strings.Contains(strings.ToLower(path), "%2f") }

// isPlain is false of a decoded path that some server would take to lead upwards.
func isPlain(path string) bool {
	lower := strings.ToLower(path)
	if strings.ContainsAny(path, "\\\x00") || hasEscapedSlash(path) || strings.Contains(lower, "%2e") || strings.Contains(lower, "%5c") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(path, "/"), func(part string) bool {
		name, _, _ := strings.Cut(part, ";")
		return name == "." || name == ".."
	})
}

func (b *Broker) allows(base, path string) bool {
	within := func(path string) bool { return path == base || strings.HasPrefix(path, base+"/") }
	matches := func(glob string) bool {
		if within(glob) {
			return pattern.Name(glob, path)
		}
		return pattern.Name(glob, path[len(base):])
	}
	return within(path) && (len(b.entry.Paths) == 0 || slices.ContainsFunc(b.entry.Paths, matches))
}

// swap puts the key wherever the headers have the dummy, and reports whether any has.
func (b *Broker) swap(header http.Header) (found bool) {
	for _, values := range header {
		for i, value := range values {
			scheme, encoded, _ := strings.Cut(value, " ")
			login, err := base64.StdEncoding.DecodeString(encoded)
			switch {
			case strings.Contains(value, b.dummy):
				values[i], found = strings.ReplaceAll(value, b.dummy, b.key), true
			case err == nil && strings.EqualFold(scheme, "basic") && strings.Contains(string(login), b.dummy):
				login = []byte(strings.ReplaceAll(string(login), b.dummy, b.key))
				values[i], found = scheme+" "+base64.StdEncoding.EncodeToString(login), true
			}
		}
	}
	return found
}

// rewrite takes the scheme and the host from the policy alone.
func (b *Broker) rewrite(r *httputil.ProxyRequest) {
	to := *b.upstream
	to.Path, to.RawPath, to.RawQuery = r.In.URL.Path, r.In.URL.RawPath, r.In.URL.RawQuery
	r.Out.URL, r.Out.Host = &to, ""
	for _, name := range dropped {
		r.Out.Header.Del(name)
	}
	b.swap(r.Out.Header)
}
