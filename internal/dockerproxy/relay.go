package dockerproxy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
)

// silent keeps net/http from printing when a client hangs up.
var silent = log.New(io.Discard, "", 0)

// forward sends a call on, and streams the reply back. If the call succeeds, edit may
// change the reply first.
func (p *proxy) forward(c *call, edit func(*http.Response) error) (failed error) {
	transport := p.daemon.http
	if isGRPC(c.r) {
		transport = p.daemon.grpc
	}
	err := c.readyBody()
	if err != nil {
		return err
	}
	c.r.Header.Del("Upgrade") // only splice may give a connection away
	relay := httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "daemon" },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      silent,
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { failed = err },
		ModifyResponse: func(reply *http.Response) error {
			switch {
			case c.r.Method == http.MethodHead:
			case reply.StatusCode >= http.StatusBadRequest:
				return editBody(reply, func(body []byte) ([]byte, error) { return []byte(p.unviewed(string(body))), nil })
			case edit != nil && reply.StatusCode < http.StatusMultipleChoices:
				return edit(reply)
			}
			return nil
		},
	}
	relay.ServeHTTP(c.w, c.r)
	return failed
}

// editBody replaces the whole of a reply's body.
func editBody(reply *http.Response, edit func([]byte) ([]byte, error)) error {
	body, err := readAtMost(reply.Body, mostReply)
	_ = reply.Body.Close() // it has been read
	if err != nil {
		return err
	}
	body, err = edit(body)
	reply.Body = io.NopCloser(bytes.NewReader(body))
	reply.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}

// editLines changes each line of a reply as it comes; the last is what follows the last newline.
// The reply ends only after end, if there is one, has returned.
func editLines(reply *http.Response, edit func(line []byte) ([]byte, error), end func() error) {
	reply.Header.Del("Content-Length")
	reply.Body = &lineEditor{Closer: reply.Body, in: bufio.NewReaderSize(reply.Body, 1<<20), edit: edit, end: end}
}

type lineEditor struct {
	io.Closer
	in    *bufio.Reader // a line that is longer than its buffer comes in parts
	edit  func([]byte) ([]byte, error)
	end   func() error
	ready []byte
	err   error
}

func (e *lineEditor) Read(into []byte) (int, error) {
	for len(e.ready) == 0 && e.err == nil {
		e.ready, e.err = e.next()
	}
	if len(e.ready) == 0 {
		return 0, e.err
	}
	n := copy(into, e.ready)
	e.ready = e.ready[n:]
	return n, nil
}

func (e *lineEditor) next() ([]byte, error) {
	line, ended := e.in.ReadSlice('\n')
	line, err := e.edit(line)
	if err == nil && errors.Is(ended, io.EOF) && e.end != nil {
		err = e.end()
	}
	if err != nil || errors.Is(ended, bufio.ErrBufferFull) {
		return line, err
	}
	return line, ended
}

// splice sends on a call that may turn its connection into a raw stream. ReverseProxy cannot:
// the daemons also do so with status 200, and a client may send its input before the reply.
func (p *proxy) splice(c *call) error {
	upstream, err := p.daemon.dial(p.life, "", "")
	if err != nil {
		return unreachable(err)
	}
	defer upstream.Close()
	defer context.AfterFunc(p.life, func() { _ = upstream.Close() })() // ends the copies
	c.r.Header.Del("Expect")
	err = c.r.Write(upstream)
	if err != nil {
		return err
	}
	output := bufio.NewReader(upstream)
	reply, err := http.ReadResponse(output, c.r) //nolint:bodyclose // closing would drain the stream; upstream is closed
	if err != nil {
		return err
	}
	raw := reply.StatusCode == http.StatusOK && reply.ContentLength < 0 && reply.TransferEncoding == nil
	if !raw && reply.StatusCode != http.StatusSwitchingProtocols {
		c.w.Header().Set("Content-Type", reply.Header.Get("Content-Type"))
		c.w.WriteHeader(reply.StatusCode)
		_, _ = io.Copy(c.w, reply.Body) // too late to say
		return nil
	}
	client, err := takeOver(c, reply.Status, reply.Header)
	if err != nil {
		return err
	}
	defer client.Close()
	defer context.AfterFunc(p.life, func() { _ = client.Close() })() // a client that does not read would hold Serve up
	go func() {
		_, _ = io.Copy(upstream, client) // either end may hang up
		_ = upstream.(*net.UnixConn).CloseWrite()
	}()
	_, _ = io.Copy(client, output)
	return nil
}

// rawConn is a connection that starts with what the server had already read from it.
type rawConn struct {
	net.Conn
	in io.Reader
}

func (c rawConn) Read(into []byte) (int, error) { return c.in.Read(into) }

// takeOver answers a call with only a status and a header, and returns its connection.
func takeOver(c *call, status string, header http.Header) (net.Conn, error) {
	conn, buffer, err := http.NewResponseController(c.w).Hijack()
	if err != nil {
		return nil, err
	}
	early, _ := buffer.Peek(buffer.Reader.Buffered())
	// A failure to write shows again in the stream.
	fmt.Fprintf(buffer, "HTTP/1.1 %s\r\n", status)
	_ = header.Write(buffer)
	fmt.Fprint(buffer, "\r\n")
	_ = buffer.Flush()
	return rawConn{conn, io.MultiReader(bytes.NewReader(early), conn)}, nil
}
