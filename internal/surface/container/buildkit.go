package container

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/build"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
)

// The fields of BuildKit's control.proto that are used here, and gRPC's status for
// a method that a server lacks.
const (
	listenEarlyExit = 3 // of BuildHistoryRequest
	eventRecord     = 2 // of BuildHistoryEvent
	recordRef       = 1 // of BuildHistoryRecord
	updateRef       = 1 // of UpdateBuildHistoryRequest
	updateDelete    = 3

	grpcUnimplemented = "12"
)

// buildCache returns the records, each before those that it was built on.
func (d *engine) buildCache(ctx context.Context) (records []build.CacheRecord, err error) {
	err = persist(ctx, saying("already running"), func() error { // Docker 20.10 answers one at a time
		usage, err := d.DiskUsage(ctx, client.DiskUsageOptions{BuildCache: true, Verbose: true})
		records = usage.BuildCache.Items
		return err
	})
	slices.SortFunc(records, func(a, b build.CacheRecord) int { return b.CreatedAt.Compare(a.CreatedAt) })
	return records, err
}

// buildHistory returns the builds whose arguments and logs BuildKit keeps, which no
// prune touches. Docker 23 and older keep none.
func (d *engine) buildHistory(ctx context.Context) (refs []string, err error) {
	events, err := d.control(ctx, "ListenBuildHistory", appendFlag(nil, listenEarlyExit))
	if errdefs.IsNotImplemented(err) {
		return nil, nil
	}
	for _, event := range events {
		ref := protoField(protoField(event, eventRecord), recordRef)
		if len(ref) == 0 {
			return nil, errors.New("BuildKit sent a record with no name")
		}
		refs = append(refs, string(ref))
	}
	slices.Sort(refs)
	return slices.Compact(refs), err
}

func (d *engine) forgetBuild(ctx context.Context, ref string) error {
	request := protowire.AppendString(protowire.AppendTag(nil, updateRef, protowire.BytesType), ref)
	_, err := d.control(ctx, "UpdateBuildHistory", appendFlag(request, updateDelete))
	return err
}

// dialBuildKit returns a connection for HTTP/2. Docker has deprecated /grpc in favour of HTTP/2 on
// the socket itself, so only a daemon that has never kept a history is taken to lack BuildKit.
func (d *engine) dialBuildKit(ctx context.Context) (net.Conn, error) {
	const firstWithHistory = "1.43" // Docker 24
	conn, err := d.DialHijack(ctx, "/grpc", "h2c", nil)
	switch {
	case err == nil || !saying("received 404")(err):
		return conn, err
	case d.isPodman() || versions.LessThan(d.ClientVersion(), firstWithHistory):
		return nil, errdefs.ErrNotImplemented
	}
	return d.Dialer()(ctx)
}

// control makes one gRPC call to the BuildKit inside Docker, as buildx does.
// BuildKit's own client is larger than the rest of scrub.
func (d *engine) control(ctx context.Context, method string, message []byte) (answers [][]byte, err error) {
	conn, err := d.dialBuildKit(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	transport := &http.Transport{Protocols: &http.Protocols{}, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	transport.Protocols.SetUnencryptedHTTP2(true)
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://daemon/moby.buildkit.v1.Control/"+method, bytes.NewReader(frame))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, ask.MostOutput))
	if err != nil {
		return nil, err
	}
	switch status := cmp.Or(response.Trailer.Get("Grpc-Status"), response.Header.Get("Grpc-Status")); status {
	case "0":
		return grpcMessages(body)
	case grpcUnimplemented:
		return nil, errdefs.ErrNotImplemented
	default:
		return nil, fmt.Errorf("BuildKit answered %s with status %q", method, status)
	}
}

func grpcMessages(body []byte) (messages [][]byte, err error) {
	const header = 5 // whether it is compressed, and its length
	for len(body) > 0 {
		if len(body) < header || body[0] != 0 || uint64(binary.BigEndian.Uint32(body[1:])) > uint64(len(body)-header) {
			return nil, errors.New("BuildKit's answer is malformed")
		}
		end := header + int(binary.BigEndian.Uint32(body[1:]))
		messages, body = append(messages, body[header:end]), body[end:]
	}
	return messages, nil
}

// protoField returns a string or message field, or nil if it is missing or the message is malformed.
func protoField(message []byte, wanted protowire.Number) []byte {
	for len(message) > 0 {
		number, wire, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if number == wanted && wire == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagLength:]) // ConsumeField has checked it
			return value
		}
		message = message[length:]
	}
	return nil
}

// appendFlag adds a field that is true.
func appendFlag(message []byte, number protowire.Number) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, number, protowire.VarintType), protowire.EncodeBool(true))
}

func (a *appraisal) addBuilds(history []string, cache []build.CacheRecord) {
	for _, ref := range history {
		a.add(surface.Item{ID: "history " + ref, Name: "build-history " + ref}, false)
	}
	for _, record := range cache {
		// Its description is a command line, which may hold a secret.
		item := surface.Item{ID: "cache " + record.ID, Name: "build-cache " + record.ID, Detail: record.Type}
		// Any build that has used a cache mount may have written to it.
		if record.Type == "exec.cachemount" && !a.unchanged(item) {
			item.Value = strconv.Itoa(record.UsageCount)
		}
		a.add(item, false)
		if rewritten := record.Type == "exec.cachemount" || record.Type == "source.local"; rewritten && item.Value == "" && a.baseline[item.ID] {
			a.Survivors = append(a.Survivors, surface.Note{Name: item.Name, Why: notCompared})
		}
	}
}
