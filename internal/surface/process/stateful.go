package process

import (
	"context"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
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

// stateful says what a process carries from task to task if it is spared, or returns "".
func (p *Info) stateful() string {
	matches := func(s server) bool {
		return pattern.Text(s.name, p.Name) && (s.argument == "" || slices.ContainsFunc(Arguments(p.PID), func(arg string) bool { return pattern.Text(s.argument, arg) }))
	}
	i := slices.IndexFunc(servers, matches)
	if i < 0 || p.Dead || strings.HasPrefix(p.Name, "tmux: client") {
		return ""
	}
	return p.Label() + " is spared, and is " + servers[i].kind + " pass from task to task; stop it, or run it as another user"
}

// StatefulServers returns the warning for each such process within the task's reach.
func StatefulServers(ctx context.Context, s *surface.Scope) (warnings []string) {
	c, err := takeCensus(ctx, s, nil)
	if err != nil {
		return nil // recording the processes reports it
	}
	for _, r := range c.residents {
		if warning := r.stateful(); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}
