package daemon

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// Flush empties the caches that cannot be listed: those of resolvers and of
// spared credential agents, and the unit files that a user manager has loaded. It shuts the logs too.
// It belongs after the wipe, and returns a warning for each that it could not empty.
func Flush(ctx context.Context, s *surface.Scope) (warnings []string) {
	warn := func(what string, err error) {
		if err != nil {
			warnings = append(warnings, what+" was not flushed: "+err.Error())
		}
	}
	for _, cache := range []struct {
		name, sign string
		command    []string
	}{
		{"systemd-resolved's cache", "/run/systemd/resolve/io.systemd.Resolve", []string{"resolvectl", "flush-caches"}},
		{"nscd's cache", "/run/nscd/socket", []string{"nscd", "-i", "hosts"}},
	} {
		if _, err := os.Lstat(cache.sign); err == nil {
			_, err = ask.Run(ctx, nil, nil, cache.command[0], cache.command[1:]...)
			warn(cache.name, err)
		}
	}
	if err := ShutLogs(s); err != nil {
		warnings = append(warnings, err.Error())
	}
	warn("sudo's timestamp", dropTickets(ctx))
	daemons := New(&process.Roster{Scope: s})
	staying, err := daemons.roster.Staying(ctx)
	warn("what credential agents hold", err)
	for _, p := range staying {
		switch p.Name {
		case "gpg-agent":
			warn(p.Label(), p.Signal(unix.SIGHUP)) // it forgets every passphrase
		case "git", "git-credential-":
			if args := process.Arguments(p.PID); len(args) > 0 && (p.Name != "git" || args[0] == "credential-cache--daemon") && filepath.IsAbs(args[len(args)-1]) {
				warn(p.Label(), emptyGitCache(ctx, s, p, args[len(args)-1]))
			}
		}
	}
	warn("the systemd user manager's copy of its unit files", daemons.reloadManager(ctx))
	warn("a failure of "+systemd.ManagerUnit(s), clearManagerFailure(ctx, s))
	warn("logind's record of an ended login", checkLogout(ctx, s))
	return warnings
}

// dropTickets stands in for listTickets where the caller is not root.
func dropTickets(ctx context.Context) error {
	used := slices.ContainsFunc(ticketFolders, func(folder string) bool {
		_, err := os.Lstat(folder)
		return !proc.Vanished(err)
	})
	if _, missing := spawn.Find("sudo"); os.Geteuid() != 0 && used && missing == nil {
		_, err := ask.Run(ctx, nil, nil, "sudo", "-K")
		return err
	}
	return nil
}

// emptyGitCache erases until nothing is left: an empty description matches
// every credential, but older daemons erase only the first match.
func emptyGitCache(ctx context.Context, s *surface.Scope, p process.Resident, socket string) error {
	ask := func(action string) ([]byte, error) {
		conn, peer, err := ask.Converse(ctx, s.User, socket)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		if int(peer.Pid) != p.PID {
			return nil, errors.New("another process listens on its socket")
		}
		if _, err = io.WriteString(conn, "action="+action+"\ntimeout=0\n"); err == nil {
			err = conn.(*net.UnixConn).CloseWrite()
		}
		if err != nil {
			return nil, err
		}
		return io.ReadAll(io.LimitReader(conn, 1<<20))
	}
	for range 10000 {
		if _, err := ask("erase"); err != nil {
			return err
		}
		if answer, err := ask("get"); err != nil || !bytes.Contains(answer, []byte("password=")) && !bytes.Contains(answer, []byte("credential=")) {
			return err
		}
	}
	return errors.New("it holds too many credentials")
}

// clearManagerFailure is for a manager that the task has killed, or that would not stop.
func clearManagerFailure(ctx context.Context, s *surface.Scope) error {
	if _, used := os.Lstat("/run/systemd/users"); used != nil || !proc.UnderSystemd() {
		return nil //nolint:nilerr // without logind, nothing starts a manager
	}
	return systemd.WithSystem(ctx, ask.CallTime, func(ctx context.Context, m systemd.Manager) error {
		state, err := systemd.UnitProperty[string](ctx, m, systemd.ManagerUnit(s), "Unit", "ActiveState")
		if err != nil || state != "failed" {
			return err
		}
		return m.Call(ctx, "ResetFailedUnit", systemd.ManagerUnit(s)).Err
	})
}
