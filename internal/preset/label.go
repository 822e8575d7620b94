package preset

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/scrub/scrub/internal/redact"
)

// label makes a job's text fit for a record. Different texts stay different: one that has
// to be altered, or that looks as if it had been, ends in its digest.
func label(text string) string {
	const longest = 200
	fit := strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return '?'
	}, strings.ToValidUTF8(text[:min(len(text), longest)], "?"))
	if redact.Label(fit) == text && !regexp.MustCompile(`#[0-9a-f]{16,}$`).MatchString(text) {
		return text
	}
	return fmt.Sprintf("%s#%.16x", redact.Label(fit), sha256.Sum256([]byte(text)))
}

// serverName is the origin of a repository at an address. The public server has none.
func serverName(address, public string) string {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return address
	}
	if name := strings.ToLower(u.Host) + strings.TrimSuffix(u.Path, "/"); name != public {
		return name
	}
	return ""
}

// repositoryName gives each way of addressing a repository the same name, and drops any
// login. An @ after the host may end a password or be part of the path, so a digest stands
// for all that comes before it.
func repositoryName(address string) string {
	login := regexp.MustCompile(`^(?:[\w+.-]+://(?:[^/]*@)?|[^:/]*@)`)
	rest := address[len(login.FindString(address)):]
	var digest string
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		rest, digest = rest[at+1:], fmt.Sprintf("@%.16x", sha256.Sum256([]byte(rest[:at])))
	}
	if !strings.HasPrefix(rest, "/") {
		rest = strings.Replace(rest, ":", "/", 1)
	}
	return strings.TrimSuffix(strings.TrimSuffix(rest, "/"), ".git") + digest
}
