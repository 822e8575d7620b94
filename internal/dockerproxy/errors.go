package dockerproxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/containerd/errdefs"
)

// apiError is an error as both daemons send it. Docker's clients read only Message.
type apiError struct {
	Status  int    `json:"response"`
	Message string `json:"message"`
	Cause   string `json:"cause"`
}

func (e *apiError) Error() string { return e.Message }

func failure(status int, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	return &apiError{Status: status, Message: message, Cause: message}
}

// refusal is for a call that cannot be made safe.
func refusal(cure, format string, args ...any) error {
	return failure(http.StatusForbidden, "scrub: %s; %s", fmt.Sprintf(format, args...), cure)
}

func notOwn(sort, name string) error {
	return refusal("make one of the job's own, or change it outside a job", "%s %s is not this job's", sort, name)
}

func unreachable(err error) error {
	return failure(http.StatusBadGateway, "scrub: the container daemon does not answer (%v); start it", err)
}

func daemonError(status int, body []byte) error {
	e := &apiError{}
	_ = json.Unmarshal(body, e) // some errors are plain text
	e.Status, e.Message = status, cmp.Or(e.Message, strings.TrimSpace(string(body)), http.StatusText(status))
	return e
}

func statusOf(err error) int {
	e, ok := errors.AsType[*apiError](err)
	switch {
	case ok:
		return e.Status
	case errdefs.IsNotFound(err):
		return http.StatusNotFound
	}
	return http.StatusInternalServerError
}

func isMissing(err error) bool { return statusOf(err) == http.StatusNotFound }

// unlessMissing is for removals, where what is already gone is no failure.
func unlessMissing(err error) error {
	if isMissing(err) {
		return nil
	}
	return err
}

// fail answers with an error, in the form that the client reads.
func (p *proxy) fail(w http.ResponseWriter, r *http.Request, err error) {
	shown := apiError{Status: statusOf(err), Message: p.unviewed(err.Error())}
	if e, ok := errors.AsType[*apiError](err); ok {
		shown.Cause = p.unviewed(e.Cause)
	}
	if isGRPC(r) {
		const unknown = "2"
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", unknown)
		w.Header().Set("Grpc-Message", url.PathEscape(shown.Message))
		return
	}
	answer(w, shown.Status, shown)
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}
