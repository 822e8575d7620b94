package dockerproxy

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// object is a container, pod, volume, network or secret, as either daemon lists or inspects it.
type object struct {
	sort string
	own  bool

	ID, Name  string
	Names     []string
	Labels    map[string]string
	Config    struct{ Labels map[string]string }
	Spec      struct{ Name string }
	Created   any // seconds, or a date
	CreatedAt string

	State      any // a word, or an object
	Status     any
	ImageID    string
	Mounts     []mount
	InfraID    string
	Containers any // a pod's are a list

	Driver, Mountpoint string
	Options            map[string]string
}

type mount struct {
	Type, Name, Source, Destination string
	RW                              bool
}

func (m mount) mode() string {
	if m.RW {
		return "rw"
	}
	return "ro"
}

// fill settles the members in which the sorts differ.
func (o *object) fill(sort, task string, n notes) {
	o.sort = sort
	for _, name := range o.Names {
		if strings.LastIndex(name, "/") <= 0 { // the others are of links
			o.Name = name
		}
	}
	o.Name = strings.TrimPrefix(cmp.Or(o.Name, o.Spec.Name), "/")
	if o.Labels == nil {
		o.Labels = o.Config.Labels
	}
	if sort == "volume" {
		o.ID = o.Name
	}
	o.own = o.Labels[ownerLabel] == task || sort == "volume" && n.Anonymous[o.Name] || sort == "secret" && n.Secrets[o.Name] ||
		sort == "container" && n.Containers[o.ID]
}

func (o object) String() string { return o.sort + " " + o.Name }

func (o object) created() time.Time {
	if seconds, ok := o.Created.(float64); ok {
		return time.Unix(int64(seconds), 0)
	}
	text, _ := o.Created.(string)
	at, _ := time.Parse(time.RFC3339Nano, cmp.Or(text, o.CreatedAt))
	return at
}

// members returns the ids of a pod's containers.
func (o object) members() (ids []string) {
	for _, member := range (document{"all": o.Containers}).children("all") {
		ids = append(ids, member.text("Id"))
	}
	return ids
}

func (p *proxy) inspect(ctx context.Context, sort, name string) (o object, err error) {
	path := "/" + sort + "s/" + name
	switch {
	case name == "":
		return o, failure(http.StatusBadRequest, "no %s was named", sort)
	case sort == "container":
		path += "/json"
	case sort == "pod":
		path = p.daemon.native(path + "/json")
	}
	err = p.daemon.get(ctx, path, nil, &o)
	if err != nil {
		return o, err
	}
	n, err := p.readNotes()
	o.fill(sort, p.ID, n)
	if sort == "volume" && o.Name != name { // Podman also takes the start of a name
		return o, &apiError{Status: http.StatusNotFound, Message: "no such volume " + name, Cause: "no such volume"}
	}
	return o, err
}

// list returns all of a sort, whoever's they are.
func (p *proxy) list(ctx context.Context, sort string, only filters) (all []object, err error) {
	switch {
	case sort == "container":
		err = p.daemon.get(ctx, "/containers/json", only.query(), &all)
	case sort == "network":
		err = p.daemon.get(ctx, "/networks", nil, &all)
	case sort == "volume":
		var reply struct{ Volumes []object }
		err = p.daemon.get(ctx, "/volumes", nil, &reply)
		all = reply.Volumes
	case !p.daemon.isPodman():
	case sort == "pod":
		err = p.daemon.get(ctx, p.daemon.native("/pods/json"), nil, &all)
	case sort == "secret":
		err = p.daemon.get(ctx, "/secrets", nil, &all)
	}
	if err != nil {
		return nil, fmt.Errorf("list each %s: %w", sort, err)
	}
	n, err := p.readNotes()
	for i := range all {
		all[i].fill(sort, p.ID, n)
	}
	return all, err
}

// access is what a call does to an object.
type access int

const (
	toRead   access = iota // all but another task's
	toUse                  // the task's, and what the policy keeps for every task
	toChange               // only the task's
)

func (t Task) allows(o object, wanted access) bool {
	ofTask := o.Labels[ownerLabel] != ""
	// A kept container of the admin's is kept from scrub, not offered to tasks.
	shared := t.keeps(o.sort, o.Name) && (ofTask || o.sort == "volume")
	return o.own || wanted <= toUse && shared || wanted == toRead && !ofTask
}

func (p *proxy) permitted(sort, name string, wanted access) (object, error) {
	o, err := p.inspect(p.life, sort, name)
	if err != nil {
		return object{}, err
	}
	if !p.allows(o, wanted) {
		return object{}, notOwn(sort, o.Name)
	}
	return o, nil
}

// guarded lets a call through if the task has that access to what its path names.
func guarded(sort string, wanted access, next handler) handler {
	return func(p *proxy, c *call) (err error) {
		c.object, err = p.permitted(sort, c.name, wanted)
		if err != nil {
			return err
		}
		c.pin(c.object.ID)
		return next(p, c)
	}
}

func guardedExec(next handler) handler {
	return func(p *proxy, c *call) error {
		var exec struct{ ContainerID string }
		err := p.daemon.get(p.life, "/exec/"+c.name+"/json", nil, &exec)
		if err != nil {
			return err
		}
		_, err = p.permitted("container", exec.ContainerID, toUse)
		if err != nil {
			return err
		}
		return next(p, c)
	}
}

var anonymousName = regexp.MustCompile(`^[0-9a-f]{64}$`)

// noteContainer notes a container or pod of the task's, with what the daemon made for it and
// did not label: anonymous volumes, and a pod's infra container.
func (p *proxy) noteContainer(ctx context.Context, id string) error {
	ids := []string{id}
	o, err := p.inspect(ctx, "container", id)
	if isMissing(err) && p.daemon.isPodman() {
		var pod struct{ InfraContainerID string }
		err = p.daemon.get(ctx, p.daemon.native("/pods/"+id+"/json"), nil, &pod)
		if pod.InfraContainerID != "" {
			ids = append(ids, pod.InfraContainerID)
			o, err = p.inspect(ctx, "container", pod.InfraContainerID)
		}
	}
	if unlessMissing(err) != nil {
		return err
	}
	return p.note(func(n *notes) {
		for _, id := range ids {
			n.Containers[id] = true
		}
		for _, m := range o.Mounts {
			if m.Type == "volume" && anonymousName.MatchString(m.Name) && !n.Borrowed[m.Name] {
				n.Anonymous[m.Name] = true
			}
		}
	})
}

// users returns the containers, running or not, that need a volume, a network or a pod.
func (p *proxy) users(ctx context.Context, o object) ([]object, error) {
	switch o.sort {
	case "volume", "network":
		return p.list(ctx, "container", filters{o.sort: {o.ID}})
	case "pod":
		all, err := p.list(ctx, "container", filters{})
		return slices.DeleteFunc(all, func(c object) bool { return !slices.Contains(o.members(), c.ID) }), err
	}
	return nil, nil
}

// usedByOthers returns an error with ErrInUse if one of the containers is not the task's.
func usedByOthers(users []object) error {
	for _, user := range users {
		if !user.own {
			return fmt.Errorf("%w: %s", ErrInUse, user)
		}
	}
	return nil
}

// removeObject spares what others use, since Podman's force takes their containers too.
func (p *proxy) removeObject(c *call) error {
	users, err := p.users(p.life, c.object)
	if err != nil {
		return err
	}
	err = usedByOthers(users)
	if err != nil {
		return failure(http.StatusConflict, "scrub: %s cannot be removed, since %v", c.object, err)
	}
	return p.forward(c, func(*http.Response) error { return p.forget(c.object) })
}

// forget frees a removed object's name, so that someone else's of that name is not taken for it.
func (t Task) forget(o object) error {
	if o.sort != "secret" {
		return nil
	}
	return t.note(func(n *notes) { delete(n.Secrets, o.Name) })
}
