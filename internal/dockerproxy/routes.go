package dockerproxy

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// call is one request of the task's.
type call struct {
	w       http.ResponseWriter
	r       *http.Request
	version string // of the API, such as "1.41", or ""
	libpod  bool   // it is of Podman's own API
	name    string // what the path names, if anything
	at      int    // where the name starts in the path
	object  object // what it names, once a guard has looked
}

// A handler answers a call, or returns an error without having answered.
type handler func(*proxy, *call) error

type route struct {
	methods []string
	path    func() *regexp.Regexp // compiled late, since every start of scrub would pay for it
	handle  handler
}

// on makes a route. Its path is a regular expression, in which a group is the call's name.
// It serves both APIs, so the path lacks the version and "/libpod".
func on(methods, path string, handle handler) route {
	compile := func() *regexp.Regexp { return regexp.MustCompile("^" + path + "$") }
	return route{strings.Fields(methods), sync.OnceValue(compile), handle}
}

// routes are tried in order. What none of them matches is refused.
var routes = []route{
	on("GET", `/containers/json`, (*proxy).listOwn),
	on("POST", `/containers/create`, (*proxy).createContainer),
	on("POST", `/containers/prune`, pruning("container")),
	on("POST", `/containers/(.+)/(?:start|restart|init)`, guarded("container", toUse, (*proxy).startContainer)),
	on("POST", `/containers/(.+)/(?:stop|kill|pause|unpause|resize|exec)`, guarded("container", toUse, pass)),
	on("POST", `/containers/(.+)/(?:rename|update)`, guarded("container", toChange, pass)),
	on("POST", `/containers/(.+)/wait`, guarded("container", toRead, pass)),
	on("POST", `/containers/(.+)/attach`, guarded("container", toUse, (*proxy).attach)),
	on("GET", `/containers/(.+)/attach/ws`, guarded("container", toUse, hijack)),
	on("PUT", `/containers/(.+)/archive`, guarded("container", toUse, (*proxy).passWithBinds)),
	on("GET", `/containers/(.+)/healthcheck`, guarded("container", toUse, pass)),
	on("GET", `/containers/(.+)/json`, guarded("container", toRead, show)),
	on("GET HEAD", `/containers/(.+)/(?:archive|changes|export|logs|stats|top)`, guarded("container", toRead, pass)),
	on("DELETE", `/containers/(.+)`, guarded("container", toChange, (*proxy).removeObject)),
	on("POST", `/exec/(.+)/start`, guardedExec(hijack)),
	on("POST", `/exec/(.+)/(?:resize|remove)`, guardedExec(pass)),

	on("GET", `/pods/json`, (*proxy).listOwn),
	on("POST", `/pods/create`, (*proxy).createContainer),
	on("POST", `/pods/prune`, pruning("pod")),
	on("POST", `/pods/(.+)/(?:start|restart)`, guarded("pod", toUse, (*proxy).startPod)),
	on("POST", `/pods/(.+)/(?:stop|kill|pause|unpause)`, guarded("pod", toUse, pass)),
	on("GET", `/pods/(.+)/json`, guarded("pod", toRead, show)),
	on("DELETE", `/pods/(.+)`, guarded("pod", toChange, (*proxy).removeObject)),

	on("POST", `/volumes/create`, (*proxy).createVolume),
	on("POST", `/volumes/prune`, pruning("volume")),
	on("POST", `/volumes/(.+)/import`, guarded("volume", toUse, pass)),
	on("GET", `/volumes(?:/[^/]*|/[^/]+/json)?`, show),
	on("DELETE", `/volumes/(.+)`, guarded("volume", toChange, (*proxy).removeObject)),

	on("POST", `/networks/create`, (*proxy).createNetwork),
	on("POST", `/networks/prune`, pruning("network")),
	on("POST", `/networks/(.+)/(?:connect|disconnect)`, (*proxy).connectContainer),
	on("POST", `/networks/(.+)/update`, guarded("network", toChange, pass)),
	on("GET", `/networks(?:/[^/]*|/[^/]+/json)?`, show),
	on("DELETE", `/networks/(.+)`, guarded("network", toChange, (*proxy).removeObject)),

	on("POST", `/secrets/create`, (*proxy).createSecret),
	on("DELETE", `/secrets/(.+)`, guarded("secret", toChange, (*proxy).removeObject)),

	on("POST", `/images/(?:create|pull|import)`, (*proxy).pullOrImport),
	on("POST", `/images/load`, (*proxy).loadImages),
	on("POST", `/images/prune`, pruning("image")),
	on("POST", `/images/(.+)/tag`, (*proxy).tagImage),
	on("POST", `/images/(.+)/untag`, (*proxy).untagImage),
	on("POST", `/images/(.+)/push`, pass),
	on("GET", `/images/(?:json|.+/json|.+/history)`, show),
	on("DELETE", `/images/(.+)`, (*proxy).removeImages),
	on("POST", `/commit`, (*proxy).commit),

	on("POST", `/build`, (*proxy).build),
	on("POST", `/build/prune`, (*proxy).pruneBuildCache),
	on("POST", `/(?:build/cancel|auth)`, pass),
	on("POST", `/session`, hijack),
	on("POST", `/grpc`, (*proxy).upgradeToGRPC),

	on("GET", `/events`, (*proxy).events),
	on("GET", `/system/df`, show),
	on("POST", `/system/prune`, (*proxy).pruneSystem),

	on("GET HEAD OPTIONS", `/.*`, pass),
	on("POST PUT DELETE", `/(?:swarm|services|nodes|configs|secrets|plugins)(?:/.*)?`,
		refusing("swarms and plugins are the whole daemon's", "set them up outside a job, or use a daemon in a container (docker:dind)")),
	on("POST DELETE", `/(?:play/kube|kube/.*|quadlets.*)`,
		refusing("the daemon would make what scrub cannot follow", "use `podman pod create` and `podman run`, or Compose")),
}

var (
	pass   handler = func(p *proxy, c *call) error { return p.forward(c, nil) }
	show   handler = func(p *proxy, c *call) error { return p.forward(c, p.showReply) }
	hijack handler = (*proxy).splice

	unknown = refusing("scrub could not undo it", "do it outside a job, or use a daemon in a container (docker:dind)")
)

func refusing(cause, cure string) handler {
	return func(_ *proxy, c *call) error {
		return refusal(cure, "a job may not %s %s, since %s", c.r.Method, c.r.URL.Path, cause)
	}
}

var apiPrefix = regexp.MustCompile(`^(?:/v([0-9][0-9A-Za-z.-]*))?(/libpod)?`)

// route fills in what the path says, and picks the handler.
func (c *call) route() handler {
	if isGRPC(c.r) {
		return (*proxy).serveGRPC
	}
	prefix := apiPrefix.FindStringSubmatch(c.r.URL.Path)
	c.version, c.libpod = prefix[1], prefix[2] != ""
	path := c.r.URL.Path[len(prefix[0]):]
	for _, r := range routes {
		if !slices.Contains(r.methods, c.r.Method) {
			continue
		}
		found := r.path().FindStringSubmatchIndex(path)
		if len(found) > 2 {
			c.name, c.at = path[found[2]:found[3]], len(prefix[0])+found[2]
		}
		if found != nil {
			return r.handle
		}
	}
	return unknown
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.serving.RLock()
	defer p.serving.RUnlock()
	err := p.handle(&call{w: w, r: r})
	if err != nil {
		p.fail(w, r, err)
	}
}

func (p *proxy) handle(c *call) error {
	err := p.life.Err()
	if err != nil {
		return err
	}
	err = p.daemon.greet(p.life)
	if err != nil {
		return err
	}
	if c.r.Method != http.MethodGet && c.r.Method != http.MethodHead {
		err = p.startNotes()
	}
	if err != nil {
		return err
	}
	return c.route()(p, c)
}
