package dockerproxy

import (
	"encoding/binary"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/scrub/scrub/internal/surface/container"
)

// The fields of BuildKit's control.proto that are used here.
const (
	requestRef    = 1  // of SolveRequest, UpdateBuildHistoryRequest and BuildHistoryRecord
	solveOldAttrs = 4  // of SolveRequest
	solveExporter = 13 // of the same
	exporterAttrs = 2  // of Exporter
	entryKey      = 1  // of an entry of any map
	entryValue    = 2
	pruneFilter   = 1 // of PruneRequest
	recordCreated = 6 // of BuildHistoryRecord

	control = "/moby.buildkit.v1.Control/"
)

func isGRPC(r *http.Request) bool {
	return r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc")
}

// upgradeToGRPC serves the connection itself, so that each of BuildKit's calls is judged.
func (p *proxy) upgradeToGRPC(c *call) error {
	if p.daemon.isPodman() {
		return pass(p, c) // for it to say that it has none
	}
	conn, err := takeOver(c, "101 Switching Protocols", http.Header{"Connection": {"Upgrade"}, "Upgrade": {"h2c"}})
	if err != nil {
		return err
	}
	once := &oneConn{conn: conn, address: conn.LocalAddr()}
	_ = p.server.Serve(once) // it returns at the second Accept, and the connection is still served
	if once.conn != nil {
		_ = conn.Close() // the server has been closed
	}
	return nil
}

// oneConn is a listener with one connection.
type oneConn struct {
	conn    net.Conn
	address net.Addr
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	conn, l.conn = l.conn, nil
	if conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.address }

func (p *proxy) serveGRPC(c *call) error {
	service, method := path.Split(c.r.URL.Path)
	switch c.r.URL.Path {
	case control + "Solve":
		return p.solve(c)
	case control + "Prune":
		return p.pruneOverGRPC(c)
	case control + "UpdateBuildHistory":
		return p.updateHistory(c)
	}
	if isHarmless(service, method) {
		return pass(p, c)
	}
	return unknown(p, c)
}

// isHarmless reports whether a call only reads, or acts within a build that is under way.
func isHarmless(service, method string) bool {
	switch service {
	case control:
		return slices.Contains(strings.Fields("DiskUsage Status Session ListWorkers Info ListenBuildHistory"), method)
	case "/containerd.services.content.v1.Content/":
		return slices.Contains(strings.Fields("Info List Read Status ListStatuses"), method)
	case "/moby.buildkit.v1.frontend.LLBBridge/", "/opentelemetry.proto.collector.trace.v1.TraceService/", "/grpc.health.v1.Health/":
		return true
	}
	return false
}

// message reads a call's one message, and leaves it to be sent on.
func (c *call) message() ([]byte, error) {
	body, err := readAtMost(c.r.Body, mostRequest)
	if err != nil {
		return nil, err
	}
	c.setBody(body)
	messages, err := container.GRPCMessages(body)
	if err != nil || len(messages) != 1 {
		return nil, refusal("send it with no compression", "the call to BuildKit cannot be read")
	}
	return messages[0], nil
}

// repeated takes a string or message field out of a message.
func repeated(message []byte, wanted protowire.Number) (values [][]byte, rest []byte) {
	for len(message) > 0 {
		number, _, length := protowire.ConsumeField(message)
		if length < 0 { // for BuildKit to refuse
			return values, append(rest, message...)
		}
		if number == wanted {
			values = append(values, container.ProtoField(message[:length], wanted))
		} else {
			rest = append(rest, message[:length]...)
		}
		message = message[length:]
	}
	return values, rest
}

// tagsInSolve returns the names that a build's exporters are to give.
func tagsInSolve(request []byte) (tags []string) {
	attributes, _ := repeated(request, solveOldAttrs)
	exporters, _ := repeated(request, solveExporter)
	for _, exporter := range exporters {
		more, _ := repeated(exporter, exporterAttrs)
		attributes = append(attributes, more...)
	}
	for _, entry := range attributes {
		if string(container.ProtoField(entry, entryKey)) == "name" {
			tags = append(tags, strings.Split(string(container.ProtoField(entry, entryValue)), ",")...)
		}
	}
	return tags
}

// solve is a build.
func (p *proxy) solve(c *call) error {
	request, err := c.message()
	if err != nil {
		return err
	}
	t, err := p.track(tagsInSolve(request)...)
	if err != nil {
		return err
	}
	return p.duringBuild(string(container.ProtoField(request, requestRef)), func() error {
		defer t.abandon() //nolint:errcheck // unless it is settled; else at the close
		return p.forward(c, func(reply *http.Response) error {
			defer reply.Header.Del("Content-Length") // trailers follow
			return editBody(reply, func(result []byte) ([]byte, error) {
				err := t.see(result)
				if err != nil {
					return nil, err
				}
				return result, t.settle(len(result) == 0) // a build that fails has none
			})
		})
	})
}

func (p *proxy) updateHistory(c *call) error {
	request, err := c.message()
	if err != nil {
		return err
	}
	n, err := p.readNotes()
	if err != nil {
		return err
	}
	ref := string(container.ProtoField(request, requestRef))
	if _, own := n.Builds[ref]; !own {
		return notOwn("build", ref)
	}
	return pass(p, c)
}

// pruneOverGRPC narrows each filter to the task's records. BuildKit takes what matches any filter.
func (p *proxy) pruneOverGRPC(c *call) error {
	request, err := c.message()
	if err != nil {
		return err
	}
	own, err := p.ownCache(p.life)
	if err != nil {
		return err
	}
	given, request := repeated(request, pruneFilter)
	if len(given) == 0 {
		given = [][]byte{nil}
	}
	for _, filter := range given {
		narrowed := strings.TrimSuffix("id~="+anyOf(own)+","+string(filter), ",")
		request = protowire.AppendString(protowire.AppendTag(request, pruneFilter, protowire.BytesType), narrowed)
	}
	c.setBody(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...))
	return pass(p, c)
}
