package container

import (
	"context"
	"net"

	"github.com/moby/moby/api/types/build"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/scrub/scrub/internal/surface"
)

// Client is a connection to Docker or Podman, for use outside the surface.
type Client struct{ *engine }

// Connect greets the daemon at a socket that no task can replace.
func Connect(ctx context.Context, socket string) (Client, error) {
	d, err := (&Scope{Scope: &surface.Scope{}}).greet(ctx, socket)
	return Client{d}, err
}

// Connect greets the policy's daemon.
func (s *Scope) Connect(ctx context.Context) (Client, error) {
	d, err := s.greet(ctx, s.socket())
	return Client{d}, err
}

// Libpod returns the version of Podman's own API. Docker has none.
func (c Client) Libpod() string { return c.libpod }

// Remove removes a "container", "pod", "volume", "network", "secret" or build "history"
// record, running or not.
func (c Client) Remove(ctx context.Context, sort, id string) error { return c.remove(ctx, sort, id) }

// BuildCache returns BuildKit's cache records.
func (c Client) BuildCache(ctx context.Context) ([]build.CacheRecord, error) {
	return c.buildCache(ctx)
}

// DialBuildKit returns a connection on which BuildKit answers gRPC.
func (c Client) DialBuildKit(ctx context.Context) (net.Conn, error) { return c.dialBuildKit(ctx) }

// BuildRecords returns BuildKit's history, as BuildHistoryRecord messages.
func (c Client) BuildRecords(ctx context.Context) (records [][]byte, err error) {
	events, err := c.control(ctx, "ListenBuildHistory", appendFlag(nil, listenEarlyExit))
	for _, event := range events {
		records = append(records, protoField(event, eventRecord))
	}
	return records, err
}

// CheckBuildRecord sends a BuildHistoryRequest, and waits for no new events. It fails for a
// record that is marked as deleted, and is not yet gone.
func (c Client) CheckBuildRecord(ctx context.Context, request []byte) error {
	_, err := c.control(ctx, "ListenBuildHistory", appendFlag(request, listenEarlyExit))
	return err
}

// GRPCMessages splits the body of a gRPC request or reply.
func GRPCMessages(body []byte) ([][]byte, error) { return grpcMessages(body) }

// ProtoField returns a string or message field, or nil if it is missing.
func ProtoField(message []byte, number protowire.Number) []byte { return protoField(message, number) }

// FamiliarTag drops what a daemon puts before the names that people use.
func FamiliarTag(tag string) string { return familiarTag(tag) }

// ImageID gives an image's id with its prefix.
func ImageID(id string) string { return imageID(id) }

// ShortID gives an id as the daemon's tools show it.
func ShortID(id string) string { return shortID(id) }
