// Package revoke ends the life of tokens that a task was given. A token goes
// only to the address or the command that the policy names for it: no
// redirect is followed and no proxy is taken from the environment. No error
// quotes a token, or an answer that could echo one.
package revoke

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/rules"
)

const (
	attempts    = 3
	attemptTime = 10 * time.Second
	firstPause  = 250 * time.Millisecond
	mostPause   = 30 * time.Second
)

// passing marks a failure that another attempt might not meet.
type passing struct {
	error
	pause time.Duration // that the service asked for
}

// Token revokes one token as the rule says. If it returns nil, the token is
// dead; otherwise it must be taken as live.
func Token(ctx context.Context, rule rules.Revoke, token string) error {
	try := call
	if rule.Kind == "command" {
		try = command
	}
	for attempt := 1; ; attempt++ {
		limited, cancel := context.WithTimeout(ctx, attemptTime)
		err := try(limited, rule, token)
		cancel()
		failure, again := errors.AsType[passing](err)
		if !again {
			return err
		}
		if attempt == attempts || failure.pause > mostPause {
			return fmt.Errorf("%w (%d attempts)", err, attempt)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(max(failure.pause, firstPause<<(attempt-1))):
		}
	}
}

func command(ctx context.Context, rule rules.Revoke, token string) error {
	if len(rule.Command) == 0 {
		return errors.New("the policy gives no command")
	}
	cmd := spawn.Command(ctx, nil, rule.Command[0], rule.Command[1:]...)
	cmd.Stdin, cmd.Env = strings.NewReader(token), append(cmd.Env, "SCRUB_SECRET="+rule.Secret)
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := cmd.Wait(); err != nil {
		return passing{error: fmt.Errorf("%s: %w", rule.Command[0], err)}
	}
	return nil
}

func call(ctx context.Context, rule rules.Revoke, token string) error {
	request, err := compose(ctx, rule, token)
	if err != nil {
		return err
	}
	host := request.URL.Hostname()
	if request.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return fmt.Errorf("a token is not sent to %s without https", host)
	}
	request.Header.Set("User-Agent", "scrub")
	if rule.Kind == "vault" {
		request.Header.Set("X-Vault-Request", "true") // a Vault proxy may insist on it
	}
	// A bare transport follows no redirect and knows no proxy.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return passing{error: fmt.Errorf("%s: %s", request.URL.Host, strings.ReplaceAll(err.Error(), token, "[token]"))}
	}
	defer response.Body.Close()
	return judge(rule.Kind, request.URL.Host, response)
}

func compose(ctx context.Context, rule rules.Revoke, token string) (*http.Request, error) {
	var method, path, header, prefix string
	switch rule.Kind {
	case "github":
		method, path, header, prefix = http.MethodDelete, "/installation/token", "Authorization", "Bearer "
	case "gitlab":
		if isOtherGitLabToken(token) {
			return nil, errors.New("GitLab revokes only personal, project and group access tokens this way")
		}
		method, path, header = http.MethodDelete, "/api/v4/personal_access_tokens/self", "Private-Token"
	case "vault":
		if strings.HasPrefix(token, "hvb.") || strings.HasPrefix(token, "b.") {
			return nil, errors.New("a Vault batch token cannot be revoked")
		}
		method, path, header = http.MethodPost, "/v1/auth/token/revoke-self", "X-Vault-Token"
	case "oauth":
		return composeOAuth(ctx, rule, token)
	default:
		return nil, fmt.Errorf("there is no way to revoke a token of kind %q", rule.Kind)
	}
	request, err := newRequest(ctx, method, endpoint(rule.URL, path), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(header, prefix+strings.TrimSpace(token))
	return request, nil
}

// endpoint completes a base address, which may hold any leading part of path.
func endpoint(base, path string) string {
	base = strings.TrimRight(base, "/")
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '/') {
		if strings.HasSuffix(base, path[:end]) && !strings.HasSuffix(base, "/"+path[:end]) {
			return base + path[end:]
		}
	}
	return base + path
}

func composeOAuth(ctx context.Context, rule rules.Revoke, token string) (*http.Request, error) {
	form := url.Values{"token": {token}}
	if rule.ClientID != "" && rule.ClientSecretFile == "" {
		form.Set("client_id", rule.ClientID)
	}
	request, err := newRequest(ctx, http.MethodPost, rule.URL, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if rule.ClientSecretFile != "" {
		secret, err := os.ReadFile(rule.ClientSecretFile)
		if err != nil {
			return nil, fmt.Errorf("read the client secret: %w", err)
		}
		text := strings.TrimSpace(string(bom.Decode(secret)))
		request.SetBasicAuth(url.QueryEscape(rule.ClientID), url.QueryEscape(text)) // RFC 6749, 2.3.1
	}
	return request, nil
}

func newRequest(ctx context.Context, method, address string, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, body)
	if err != nil || request.URL.Host == "" {
		return nil, errors.New("the policy gives no valid url")
	}
	return request, nil
}

// isOtherGitLabToken knows the prefixes of deploy, trigger, runner, job, OAuth, feed,
// mail, agent, SCIM and feature flag tokens.
func isOtherGitLabToken(token string) bool {
	kind, _, _ := strings.Cut(token, "-")
	return slices.Contains(strings.Fields("gldt glptt glrt glrtr glcbt gloas glft glimt glagent glsoat glffct"), kind)
}

// judge accepts only the documented answers: a sign-in page also says 200.
func judge(kind, host string, answer *http.Response) error {
	status, success := answer.StatusCode, http.StatusNoContent
	withWarnings := kind == "vault" && status == http.StatusOK && strings.HasPrefix(answer.Header.Get("Content-Type"), "application/json")
	if kind == "oauth" || withWarnings {
		success = http.StatusOK
	}
	seconds, _ := strconv.ParseUint(answer.Header.Get("Retry-After"), 10, 16) // without it, the usual pause
	pause := time.Duration(seconds) * time.Second
	err := fmt.Errorf("%s answered %d %s", host, status, http.StatusText(status))
	switch {
	case status == success:
		return nil
	case status == http.StatusUnauthorized && (kind == "github" || kind == "gitlab"):
		return fmt.Errorf("%w, so it is not accepted there: it may have ended, or be another service's", err)
	case status == http.StatusForbidden && kind == "vault":
		return fmt.Errorf("%w, which means either denied or already revoked", err)
	case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError, pause > 0,
		status == http.StatusPreconditionFailed && kind == "vault":
		return passing{err, pause}
	}
	return err
}
