package dockerproxy

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/build"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/scrub/scrub/internal/surface/container"
)

// BuildKit's cache does not say which build made a record, so this alone goes by time: a
// record is the task's if it was written while one of the task's builds ran.

// span is when a build ran. One that was cut off by a crash has no end.
type span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to,omitzero"`
}

func (s span) holds(at time.Time, grace time.Duration) bool {
	return !at.Before(s.From) && (s.To.IsZero() || !at.After(s.To.Add(grace)))
}

const (
	unnamedBuild = "unnamed "      // starts the key of a build whose ref the daemon chose
	releaseTime  = 2 * time.Second // in which BuildKit lets go of what a build has used
)

func (t Task) duringBuild(ref string, run func() error) error {
	from := time.Now()
	err := t.note(func(n *notes) { n.Builds[ref] = span{From: from} })
	if err != nil {
		return err
	}
	defer func() {
		_ = t.note(func(n *notes) { n.Builds[ref] = span{From: from, To: time.Now()} }) // else it lasts until the close
	}()
	return run()
}

// wrote reports whether the task made a record, or wrote into one that builds reuse in place.
func (n *notes) wrote(record build.CacheRecord) bool {
	reused := record.Type == "exec.cachemount" || record.Type == "source.local"
	for _, ran := range n.Builds {
		if ran.holds(record.CreatedAt, 0) || reused && record.LastUsedAt != nil && ran.holds(*record.LastUsedAt, releaseTime) {
			return true
		}
	}
	return false
}

// cacheRecord is one of the task's that the policy does not keep.
type cacheRecord struct {
	id     string
	needed bool // someone else's is built on it
}

func (p *proxy) ownCache(ctx context.Context) (own []cacheRecord, err error) {
	n, err := p.readNotes()
	if err != nil || len(n.Builds) == 0 {
		return nil, err
	}
	all, err := p.daemon.BuildCache(ctx)
	parents := map[string][]string{}
	for _, record := range all {
		parents[record.ID] = record.Parents
	}
	needed := map[string]bool{}
	var need func(ids []string)
	need = func(ids []string) {
		for _, id := range ids {
			if !needed[id] {
				needed[id] = true
				need(parents[id])
			}
		}
	}
	all = slices.DeleteFunc(all, func(record build.CacheRecord) bool {
		others := !n.wrote(record) || p.keeps("build-cache", record.ID)
		if others {
			need(record.Parents)
		}
		return others
	})
	for _, record := range all {
		own = append(own, cacheRecord{id: record.ID, needed: needed[record.ID]})
	}
	return own, err
}

// anyOf returns the value of an id filter that matches just these records.
func anyOf(records []cacheRecord) string {
	ids := []string{"none"}
	for _, record := range records {
		ids = append(ids, regexp.QuoteMeta(record.id))
	}
	return "^(" + strings.Join(ids, "|") + ")$"
}

func (p *proxy) pruneBuildCache(c *call) error {
	if p.daemon.isPodman() { // its cache is images
		answer(c.w, http.StatusOK, build.CachePruneReport{})
		return nil
	}
	err := c.takeForm()
	if err != nil {
		return err
	}
	wanted, err := c.filters()
	if err != nil {
		return err
	}
	own, err := p.ownCache(p.life)
	if err != nil {
		return err
	}
	for _, filter := range wanted["id"] {
		matching, err := regexp.Compile(filter)
		if err != nil {
			return failure(http.StatusBadRequest, "invalid filter 'id=%s'", filter)
		}
		own = slices.DeleteFunc(own, func(record cacheRecord) bool { return !matching.MatchString(record.id) })
	}
	wanted["id"] = []string{anyOf(own)}
	c.setParam("filters", wanted.String())
	return pass(p, c)
}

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
