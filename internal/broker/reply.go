package broker

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/needle"
)

// echoes are the forms in which a reply may have the key.
type echoes [][]byte

func echoesOf(key string) (all echoes) {
	for _, form := range append(needle.Forms(key), key) {
		all = append(all, []byte(form))
	}
	slices.SortFunc(all, func(a, b []byte) int { return len(b) - len(a) }) // one may lie within another
	return all
}

// mask overwrites each echo, so lengths and offsets stay true, and reports whether there was any.
func (e echoes) mask(text []byte) (found bool) {
	for _, form := range e {
		for rest := text; ; {
			at := bytes.Index(rest, form)
			if at < 0 {
				break
			}
			copy(rest[at:], bytes.Repeat([]byte("*"), len(form)))
			rest, found = rest[at+len(form):], true
		}
	}
	return found
}

// begun returns how many of a text's last bytes could be the start of an echo.
func (e echoes) begun(text []byte) int {
	for n := min(len(text), len(e[0])-1); n > 0; n-- {
		if slices.ContainsFunc(e, func(form []byte) bool { return bytes.HasPrefix(form, text[len(text)-n:]) }) {
			return n
		}
	}
	return 0
}

// maskReply refuses a reply that it could not read. The transport has undone gzip.
func (b *Broker) maskReply(reply *http.Response) error {
	if reply.StatusCode == http.StatusSwitchingProtocols {
		return errors.New("it has switched protocols, so the key could not be masked")
	}
	encoded := slices.ContainsFunc(reply.Header.Values("Content-Encoding"), func(name string) bool { return name != "" && !strings.EqualFold(name, "identity") })
	if encoded && reply.ContentLength != 0 && reply.Request.Method != http.MethodHead {
		return errors.New("it has used an encoding that was not asked for, so the key could not be masked")
	}
	body := &maskedBody{Broker: b, reply: reply, from: reply.Body, chunk: make([]byte, 32<<10)}
	body.maskHeader(reply.Header)
	body.maskHeader(reply.Trailer)
	reply.Body = body
	return nil
}

// maskedBody holds back only what could be the start of an echo, so a stream's events pass at once.
type maskedBody struct {
	*Broker
	reply  *http.Response
	from   io.ReadCloser
	chunk  []byte
	read   []byte
	ready  int   // how much of that may pass
	ended  error // with which the reply has
	echoed bool
}

func (m *maskedBody) noteEcho() {
	if !m.echoed {
		m.echoed = true
		m.count(&m.total.Masked, "")
	}
}

func (m *maskedBody) maskHeader(header http.Header) {
	for name, values := range header {
		if strings.Contains(strings.ToLower(name), strings.ToLower(m.key)) {
			delete(header, name)
			m.noteEcho()
		}
		for i, value := range values {
			text := []byte(value)
			echoed := m.echoes.mask(text)
			if echoed {
				values[i] = string(text)
				m.noteEcho()
			}
		}
	}
}

func (m *maskedBody) Read(p []byte) (int, error) {
	for m.ready == 0 && m.ended == nil {
		m.fill()
	}
	if m.ready == 0 {
		return 0, m.ended
	}
	n := copy(p, m.read[:m.ready])
	m.read, m.ready = slices.Delete(m.read, 0, n), m.ready-n
	return n, nil
}

func (m *maskedBody) fill() {
	n, err := m.from.Read(m.chunk)
	m.read, m.ended = append(m.read, m.chunk[:n]...), err
	echoed := m.echoes.mask(m.read)
	if echoed {
		m.noteEcho()
	}
	m.ready = len(m.read) - m.echoes.begun(m.read)
	switch {
	case errors.Is(err, io.EOF):
		m.ready = len(m.read)
	case err != nil:
		m.noteFailure(m.reply.Request.Context(), err)
	}
}

// Close comes before the trailers are passed on.
func (m *maskedBody) Close() error {
	err := m.from.Close()
	m.maskHeader(m.reply.Trailer)
	return err
}

// finalOnly drops informational replies, whose headers would pass unmasked.
type finalOnly struct{ http.ResponseWriter }

func (w finalOnly) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
	}
}

// Unwrap lets the proxy flush.
func (w finalOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }
