package dockerproxy

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/client/pkg/versions"
)

// No prune reaches the daemon: not all that is the task's has a label, and some Podmans take
// what matches any one filter. The task's own objects are removed one by one instead.

// sieve is a prune's filters.
type sieve struct {
	labels, notLabels []string
	until             time.Time
	all               bool // tagged images, and named volumes, too
}

func parseSieve(given filters, now time.Time) (s sieve, err error) {
	for name, values := range given {
		if len(values) == 0 {
			continue
		}
		switch name {
		case "label":
			s.labels = values
		case "label!":
			s.notLabels = values
		case "all":
			s.all = isTrue(values[0])
		case "dangling", "anonymous":
			s.all = !isTrue(values[0])
		case "until":
			s.until, err = parseTime(values[0], now)
		default:
			err = refusal("filter by label or until", "a job's prune has no filter %q", name)
		}
		if err != nil {
			return s, err
		}
	}
	return s, nil
}

// parseTime reads the forms that the daemons do.
func parseTime(text string, now time.Time) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && text != "0" {
		return now.Add(-ago), nil
	}
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		return time.UnixMilli(int64(seconds * 1000)), nil
	}
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", "2006-01-02T15", time.DateOnly} {
		for _, zone := range []string{"", "Z07:00"} {
			if at, err := time.ParseInLocation(layout+zone, text, time.Local); err == nil {
				return at, nil
			}
		}
	}
	return now, failure(http.StatusBadRequest, "invalid filter 'until=%s'", text)
}

func (s sieve) takes(labels map[string]string, created time.Time) bool {
	lacks := func(filter string) bool {
		name, wanted, exact := strings.Cut(filter, "=")
		value, ok := labels[name]
		return !ok || exact && value != wanted
	}
	excluded := len(s.notLabels) > 0 && !slices.ContainsFunc(s.notLabels, lacks)
	return !excluded && !slices.ContainsFunc(s.labels, lacks) && (s.until.IsZero() || created.Before(s.until))
}

func (c *call) sieve() (sieve, error) {
	err := c.takeForm()
	if err != nil {
		return sieve{}, err
	}
	given, err := c.filters()
	if err != nil {
		return sieve{}, err
	}
	s, err := parseSieve(given, time.Now())
	s.all = s.all || c.flag("all")
	return s, err
}

// pruned is an item of Podman's reports, for any sort.
type pruned struct {
	ID   string `json:"Id"`
	Name string
	Size int64

	untagged []string
}

func pruning(sort string) handler {
	return func(p *proxy, c *call) error {
		s, err := c.sieve()
		if err != nil {
			return err
		}
		if sort == "volume" { // only newer Dockers spare named ones
			given, _ := c.filters() // sieve has read them
			s.all = s.all || given["anonymous"] == nil && (p.daemon.isPodman() || versions.LessThan(cmp.Or(c.version, p.daemon.ClientVersion()), "1.42"))
		}
		gone, err := p.prune(sort, s)
		if err != nil {
			return err
		}
		if c.libpod {
			answer(c.w, http.StatusOK, gone)
		} else {
			answer(c.w, http.StatusOK, dockersReport(sort, gone))
		}
		return nil
	}
}

func dockersReport(sort string, gone []pruned) document {
	var deleted []any
	for _, item := range gone {
		switch sort {
		case "image":
			deleted = append(deleted, removal{Untagged: item.untagged, Deleted: []string{item.ID}}.forDocker()...)
		case "container":
			deleted = append(deleted, item.ID)
		default:
			deleted = append(deleted, item.Name)
		}
	}
	return document{strings.ToUpper(sort[:1]) + sort[1:] + "sDeleted": deleted, "SpaceReclaimed": sizeOf(gone)}
}

func sizeOf(gone []pruned) (size int64) {
	for _, item := range gone {
		size += item.Size
	}
	return size
}

// pruneSystem is Podman's. Docker's client prunes each sort itself.
func (p *proxy) pruneSystem(c *call) error {
	s, err := c.sieve()
	if err != nil {
		return err
	}
	report, size := document{}, int64(0)
	for _, part := range [][2]string{
		{"pod", "PodPruneReport"}, {"container", "ContainerPruneReports"}, {"image", "ImagePruneReports"},
		{"network", "NetworkPruneReports"}, {"volume", "VolumePruneReports"},
	} {
		if part[0] == "volume" && !c.flag("volumes") {
			continue
		}
		s.all = s.all || part[0] == "volume"
		gone, err := p.prune(part[0], s)
		if err != nil {
			return err
		}
		report[part[1]], size = gone, size+sizeOf(gone)
	}
	report["ReclaimedSpace"] = size
	answer(c.w, http.StatusOK, report)
	return nil
}

// prune removes what is the task's, unused and not kept. Like the daemons, it passes over what will not go.
func (p *proxy) prune(sort string, s sieve) ([]pruned, error) {
	if sort == "image" {
		return p.pruneImages(s)
	}
	all, err := p.list(p.life, sort, filters{})
	if err != nil {
		return nil, err
	}
	gone := []pruned{}
	for _, o := range all {
		if !o.own || p.keeps(sort, o.Name) || !s.takes(o.Labels, o.created()) || !isPrunable(o, s) {
			continue
		}
		users, err := p.users(p.life, o)
		if err != nil {
			return nil, err
		}
		if usedByOthers(users) != nil {
			continue
		}
		path := "/" + sort + "s/" + o.ID
		if sort == "pod" {
			path = p.daemon.native(path)
		}
		err = p.daemon.call(p.life, http.MethodDelete, path, nil, nil, nil)
		if err == nil {
			gone = append(gone, pruned{ID: o.ID, Name: o.Name})
		}
	}
	return gone, nil
}

func isPrunable(o object, s sieve) bool {
	switch o.sort {
	case "container":
		return slices.Contains([]any{"created", "configured", "exited", "stopped", "dead"}, o.State)
	case "pod":
		return o.Status == "Exited" || o.Status == "Stopped"
	case "volume":
		return !twinName.MatchString(o.Name) && (s.all || anonymousName.MatchString(o.Name))
	}
	return true
}
