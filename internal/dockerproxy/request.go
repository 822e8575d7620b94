package dockerproxy

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/bounded"
)

// mostRequest bounds a request that is held whole. Archives are streamed, and have no bound.
const mostRequest = 16 << 20

// document reads the call's body.
func (c *call) document() (document, error) {
	data, err := readAtMost(c.r.Body, mostRequest)
	if err != nil {
		return nil, err
	}
	var body document
	err = bounded.CheckJSON(data, bounded.JSONLimits{Items: 200_000, Members: 200_000})
	if err == nil && len(bytes.TrimSpace(data)) > 0 {
		err = decode(data, &body)
	}
	if err != nil {
		return nil, failure(http.StatusBadRequest, "invalid JSON: %v", err)
	}
	if body == nil {
		body = document{}
	}
	return body, nil
}

func (c *call) setBody(data []byte) {
	c.r.Body, c.r.ContentLength, c.r.TransferEncoding = io.NopCloser(bytes.NewReader(data)), int64(len(data)), nil
}

// readyBody keeps the server from closing a body that is still being sent on, as it would once
// the reply starts. A small one is read now. A large one has the connection to itself.
func (c *call) readyBody() error {
	if c.r.ProtoMajor > 1 || c.r.ContentLength == 0 {
		return nil
	}
	if c.r.ContentLength < 0 || c.r.ContentLength > mostRequest {
		c.w.Header().Set("Connection", "close")
		return http.NewResponseController(c.w).EnableFullDuplex()
	}
	data, err := io.ReadAll(c.r.Body)
	c.setBody(data)
	return err
}

func (c *call) setDocument(body document) {
	data, _ := json.Marshal(body) // it came from JSON
	c.setBody(data)
}

// pin makes the path name an object by its id, so that the daemon acts on the one that was judged.
func (c *call) pin(id string) {
	path := c.r.URL.Path
	c.r.URL.Path, c.r.URL.RawPath = path[:c.at]+id+path[c.at+len(c.name):], ""
	c.name = id
}

// takeForm moves a form from the body into the query. Docker reads both alike.
func (c *call) takeForm() error {
	if !strings.HasPrefix(c.r.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		return nil
	}
	data, err := io.ReadAll(io.LimitReader(c.r.Body, 64<<10))
	if err != nil {
		return err
	}
	if len(data) == 64<<10 || bytes.ContainsRune(data, 0) { // an archive, under curl's default type
		c.r.Header.Set("Content-Type", "application/x-tar")
		c.r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(data), c.r.Body))
		return nil
	}
	c.r.URL.RawQuery = strings.Trim(string(data)+"&"+c.r.URL.RawQuery, "&")
	c.setBody(nil)
	return nil
}

// params returns a parameter's values. Podman matches its name in any case.
func (c *call) params(name string) (values []string) {
	query := c.r.URL.Query()
	for _, key := range slices.Sorted(maps.Keys(query)) {
		if strings.EqualFold(key, name) {
			values = append(values, query[key]...)
		}
	}
	return values
}

func (c *call) param(name string) string { return append(c.params(name), "")[0] }

// flag reads a parameter as Docker does.
func (c *call) flag(name string) bool { return isTrue(c.param(name)) }

func isTrue(value string) bool {
	return !slices.Contains([]string{"", "0", "no", "false", "none"}, strings.ToLower(strings.TrimSpace(value)))
}

// setParam drops the parameter if there are no values.
func (c *call) setParam(name string, values ...string) {
	query := c.r.URL.Query()
	maps.DeleteFunc(query, func(key string, _ []string) bool { return strings.EqualFold(key, name) })
	query[name] = values
	c.r.URL.RawQuery = query.Encode()
}

// filters are the values of each filter of a list or a prune.
type filters map[string][]string

// filters reads both of the forms that the daemons take: lists, and sets.
func (c *call) filters() (filters, error) {
	text := []byte(c.param("filters"))
	if len(text) == 0 {
		return filters{}, nil
	}
	var lists filters
	err := json.Unmarshal(text, &lists)
	if err == nil && lists != nil {
		return lists, nil
	}
	var sets map[string]map[string]bool
	err = json.Unmarshal(text, &sets)
	if err != nil {
		return nil, failure(http.StatusBadRequest, "invalid filter: %v", err)
	}
	lists = filters{}
	for name, set := range sets {
		lists[name] = slices.Sorted(maps.Keys(set))
	}
	return lists, nil
}

func (f filters) String() string {
	text, _ := json.Marshal(f) // strings always encode
	return string(text)
}

// query asks for all that match, whatever their state.
func (f filters) query() url.Values { return url.Values{"all": {"true"}, "filters": {f.String()}} }
