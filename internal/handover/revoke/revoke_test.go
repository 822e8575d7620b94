package revoke

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scrub/scrub/rules"
)

// answering serves the statuses in turn, then the last for ever. It echoes the
// request's headers, as a careless server might.
func answering(t *testing.T, statuses ...int) (url string, calls *atomic.Int32) {
	calls = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(statuses[min(int(calls.Add(1)), len(statuses))-1])
		fmt.Fprint(w, r.Header)
	}))
	t.Cleanup(server.Close)
	return server.URL, calls
}

func TestEachServiceGetsItsDocumentedRequest(t *testing.T) {
	token, secretFile := rand.Text(), filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secretFile, []byte("\ufeffs\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		rule         rules.Revoke
		status       int
		header, want string
	}{
		{rules.Revoke{Kind: "github"}, 204, "Authorization", "DELETE /installation/token Bearer T "},
		{rules.Revoke{Kind: "github", URL: "/api/v3/"}, 204, "Authorization", "DELETE /api/v3/installation/token Bearer T "},
		{rules.Revoke{Kind: "gitlab"}, 204, "Private-Token", "DELETE /api/v4/personal_access_tokens/self T "},
		{rules.Revoke{Kind: "gitlab", URL: "/api/v4"}, 204, "Private-Token", "DELETE /api/v4/personal_access_tokens/self T "},
		{rules.Revoke{Kind: "vault", URL: "/v1/auth/token/revoke-self"}, 204, "X-Vault-Token", "POST /v1/auth/token/revoke-self T "},
		{rules.Revoke{Kind: "oauth", URL: "/r", ClientID: "c"}, 200, "Authorization", "POST /r  client_id=c&token=T"},
		{rules.Revoke{Kind: "oauth", URL: "/r", ClientID: "c", ClientSecretFile: secretFile}, 200, "Authorization", "POST /r Basic Yzpz token=T"},
	} {
		seen := make(chan string, attempts)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			seen <- fmt.Sprintf("%s %s %s %s", r.Method, r.URL, r.Header.Get(c.header), body)
			w.WriteHeader(c.status)
		}))
		c.rule.URL = server.URL + c.rule.URL
		if err := Token(t.Context(), c.rule, token); err != nil {
			t.Fatalf("%s: %v", c.want, err)
		}
		if got := strings.ReplaceAll(<-seen, token, "T"); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
		server.Close()
	}
}

func TestOnlyADocumentedAnswerCountsAndRetriesAreBounded(t *testing.T) {
	for _, c := range []struct {
		kind     string
		statuses []int
		revoked  bool
		calls    int32
	}{
		{"github", []int{401}, false, 1},
		{"gitlab", []int{401}, false, 1},
		{"vault", []int{412, 204}, true, 2},
		{"github", []int{200}, false, 1},
		{"gitlab", []int{400}, false, 1},
		{"gitlab", []int{429, 204}, true, 2},
		{"vault", []int{403}, false, 1},
		{"oauth", []int{401}, false, 1},
		{"oauth", []int{503}, false, attempts},
	} {
		url, calls := answering(t, c.statuses...)
		token := rand.Text()
		err := Token(t.Context(), rules.Revoke{Kind: c.kind, URL: url}, token)
		if (err == nil) != c.revoked || calls.Load() != c.calls || strings.Contains(fmt.Sprint(err), token) {
			t.Errorf("%+v: %d calls, %v", c, calls.Load(), err)
		}
	}
}

func TestATokenGoesNowhereElse(t *testing.T) {
	elsewhere, calls := answering(t, 204)
	redirect := httptest.NewServer(http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect))
	defer redirect.Close()
	if Token(t.Context(), rules.Revoke{Kind: "gitlab", URL: redirect.URL}, rand.Text()) == nil {
		t.Error("a redirect counted as success")
	}
	if Token(t.Context(), rules.Revoke{Kind: "vault", URL: elsewhere}, "hvb."+rand.Text()) == nil {
		t.Error("a batch token counted as revoked")
	}
	if _, err := compose(t.Context(), rules.Revoke{Kind: "github"}, rand.Text()); err == nil {
		t.Error("a rule without a url was given an address")
	}
	if calls.Load() != 0 {
		t.Error("the token was sent")
	}
}

func TestACommandGetsTheTokenOnStandardInput(t *testing.T) {
	token, file := rand.Text(), filepath.Join(t.TempDir(), "got")
	rule := rules.Revoke{Kind: "command", Secret: "KEY", Command: []string{"sh", "-c", `{ echo "$SCRUB_SECRET"; cat; } > "$0"`, file}}
	if err := Token(t.Context(), rule, token); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(file); string(got) != "KEY\n"+token {
		t.Errorf("it got %q", got)
	}
	rule.Command = []string{"sh", "-c", "cat >&2; exit 1"}
	if err := Token(t.Context(), rule, token); err == nil || strings.Contains(err.Error(), token) {
		t.Errorf("a failure gave %v", err)
	}
}

func TestTheServicesOwnPauseIsKept(t *testing.T) {
	var calls []time.Time
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls = append(calls, time.Now())
		if len(calls) > 1 {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusForbidden)
	}))
	defer server.Close()
	if err := Token(t.Context(), rules.Revoke{Kind: "github", URL: server.URL}, "token"); err != nil || calls[1].Sub(calls[0]) < time.Second {
		t.Errorf("%v after calls at %v", err, calls)
	}
}

func TestAGitLabTokenOfAnotherKindIsNotSent(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("it was sent") }))
	defer server.Close()
	if err := Token(t.Context(), rules.Revoke{Kind: "gitlab", URL: server.URL}, "gldt-"+strings.Repeat("x", 20)); err == nil {
		t.Error("it counts as revoked")
	}
}
