package process

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/rules"
)

// server is a program that remembers what its clients gave it.
type server struct {
	name     string // a glob for the process's
	argument string // a glob for one of its arguments, if the name does not say enough
	kind     string
}

const (
	multiplexer = "a terminal multiplexer, whose buffers, scrollback and variables"
	buildDaemon = "a build daemon, whose loaded code, caches and variables"
	otherServer = "a server whose memory and connections"
)

var servers = []server{
	{"tmux*", "", multiplexer},
	{"{screen,SCREEN,zellij,dtach,abduco,wezterm-mux*}", "", multiplexer},
	{"{sccache,buck2*,watchman,pantsd*,VBCSCompiler,mvnd,eslint_d,bazel*}", "", buildDaemon},
	{"java", "*{GradleDaemon,KotlinCompileDaemon,MavenDaemon,mvnd.home,A-server.jar,sbt-launch,xsbt.boot,BloopServer,bloop.Server,NGServer,MillServerMain,MillDaemonMain}*", buildDaemon},
	{"dotnet", "{*nodemode:*,*VBCSCompiler*,*rzc.dll}", buildDaemon},
	{"{node,MainThread}", "*/nx/*/daemon/server/*", buildDaemon},
	{"turbo", "daemon", buildDaemon},
	{"{dmypy,python*}", "{*dmypy,mypy.dmypy}", buildDaemon},
	{"emacs*", "--{,fg-,bg-}daemon*", otherServer},
	{"adb", "fork-server", otherServer},
	{"{redis-server,valkey-server,memcached,gnome-keyring-d}", "", otherServer},
}

// holds says what a process is and remembers, or returns "".
func (p *Info) holds() string {
	matches := func(s server) bool {
		return pattern.Text(s.name, p.Name) && (s.argument == "" || slices.ContainsFunc(Arguments(p.PID), func(arg string) bool { return pattern.Text(s.argument, arg) }))
	}
	i := slices.IndexFunc(servers, matches)
	if i < 0 || p.Dead || strings.HasPrefix(p.Name, "tmux: client") {
		return ""
	}
	return servers[i].kind
}

// stateful says what a process carries from task to task if it is spared, or returns "".
func (p *Info) stateful() string {
	kind := p.holds()
	if kind == "" {
		return ""
	}
	return p.Label() + " is spared, and is " + kind + " pass from task to task; stop it, or run it as another user"
}

// KeyAgent is the Program of a server that holds state only while it has keys.
const KeyAgent = "ssh-agent"

// Server is a process within the task's reach that remembers what its clients gave it.
type Server struct {
	ID, Label string
	Program   string // its name, without what it adds about itself
	Risk      string
	Kept      bool // by the policy

	name, file string
}

// Is reports whether a glob matches the server's name or its program's path.
func (s Server) Is(glob string) bool {
	return pattern.Text(glob, s.Program) || pattern.Text(glob, s.name) || s.file != "" && (pattern.Path(glob, s.file) || pattern.Text(glob, filepath.Base(s.file)))
}

// Servers returns them all.
func Servers(ctx context.Context, s *surface.Scope) (all []Server, err error) {
	c, err := takeCensus(ctx, s, nil)
	if err != nil {
		return nil, err
	}
	for _, r := range c.residents {
		kind := r.holds()
		if r.Name == KeyAgent && !r.Dead {
			kind = "an agent whose keys"
		}
		if kind == "" {
			continue
		}
		server := Server{ID: ID(r.Process), Label: r.Label(), Program: r.Name, Risk: "It is " + kind + " pass from task to task.", name: r.Name}
		if i := strings.IndexAny(r.Name, ":("); i > 0 {
			server.Program = r.Name[:i]
		}
		server.Kept = c.Kept(func(k rules.Keep) bool { return c.runs(r.Info, k) || c.inUnit(r.Info, k.Unit) }) != ""
		_ = spawn.AsOwner(r.Real, r.Group, func() (err error) { // one that hides its program goes by its name
			server.file, err = os.Readlink(proc.Path(r.PID, "exe"))
			return err
		})
		all = append(all, server)
	}
	return all, nil
}
