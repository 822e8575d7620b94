package dockerproxy

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/scrub/scrub/internal/surface/container"
)

// ownHistory returns the refs of the task's builds whose arguments and logs BuildKit keeps.
func (p *proxy) ownHistory(ctx context.Context) (refs []string, err error) {
	n, err := p.readNotes()
	if err != nil || len(n.Builds) == 0 {
		return nil, err
	}
	records, err := p.daemon.BuildRecords(ctx)
	if errdefs.IsNotImplemented(err) {
		return nil, nil
	}
	for _, record := range records {
		ref := string(container.ProtoField(record, requestRef))
		var created timestamppb.Timestamp
		_ = proto.Unmarshal(container.ProtoField(record, recordCreated), &created) // it then goes by its ref alone
		_, own := n.Builds[ref]
		for key, ran := range n.Builds {
			own = own || strings.HasPrefix(key, unnamedBuild) && ran.holds(created.AsTime(), 0)
		}
		if own && !p.keeps("build-history", ref) {
			refs = append(refs, ref)
		}
	}
	slices.Sort(refs)
	return slices.Compact(refs), err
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
	if deletes, _ := repeated(request, updateDelete); len(deletes) == 0 {
		return pass(p, c)
	}
	defer p.listenTo(p.life, ref)()
	return pass(p, c)
}

// historyTime bounds each wait for BuildKit's history.
const historyTime = 10 * time.Second

// forgetBuild deletes a record of the history.
//
// If a client has ever listened to a record, as Buildx does, BuildKit only marks it, and deletes
// it when its next listener leaves. A marked record takes no new listener, so it would stay on
// disk, and come back with the daemon's next start. Until then, `docker buildx history ls` crashes
// the daemon (BuildKit 0.25). So a listener is there first.
func (p *proxy) forgetBuild(ctx context.Context, ref string) error {
	leave := p.listenTo(ctx, ref)
	err := p.daemon.Remove(ctx, "history", ref)
	leave()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, historyTime)
	defer cancel()
	for {
		err = p.daemon.CheckBuildRecord(ctx, listenRequest(ref))
		if err == nil || ctx.Err() != nil {
			return err
		}
		pause(ctx, 20*time.Millisecond)
	}
}

func listenRequest(ref string) []byte {
	return protowire.AppendString(protowire.AppendTag(nil, listenRef, protowire.BytesType), ref)
}

// listenTo returns once BuildKit has sent a record, or has failed to.
func (p *proxy) listenTo(ctx context.Context, ref string) (leave func()) {
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(historyTime, cancel).Stop()
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://daemon"+control+"ListenBuildHistory", bytes.NewReader(framed(listenRequest(ref)))) // the address is constant
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	reply, err := p.daemon.grpc.RoundTrip(request) //nolint:bodyclose // leave does
	if err != nil {
		return cancel
	}
	_, _ = reply.Body.Read(make([]byte, 1))
	return func() {
		cancel()
		_ = reply.Body.Close() // nothing of it is wanted
	}
}
