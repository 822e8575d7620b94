package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

const dockerSocket = "/run/docker.sock"

// DaemonChoice is what a new policy says of the daemons that its user can reach.
type DaemonChoice struct {
	Containers rules.Containers
	Gaps       []surface.Note // the daemons whose objects are not compared
	Warnings   []string
}

// ChooseDaemon picks the daemon to compare, among the usual sockets and those that
// a search has found. One that answers comes before one that is down.
func ChooseDaemon(ctx context.Context, u *account.User, roots, found []string) (choice DaemonChoice) {
	s := &Scope{Scope: &surface.Scope{User: u, Roots: roots}}
	var up, down []string
	passOver := func(path, why string) {
		choice.Gaps = append(choice.Gaps, surface.Note{Name: "containers at " + path, Why: "they are not compared: " + why})
		choice.Warnings = append(choice.Warnings, fmt.Sprintf("the containers, images and volumes behind %s reach the next task: %s", path, why))
	}
	for _, path := range reachableSockets(u, found) {
		if s.startsOnDemand(path) {
			continue // it keeps nothing but files in the home, and a question would start a process of the task user's
		}
		switch outside, err := s.probe(ctx, path); {
		case errors.Is(err, errDown):
			if s.RootOf(path) == "" {
				down = append(down, path)
			}
		case err != nil:
			passOver(path, "it does not answer as Docker 19.03 or Podman 3.4 and later do")
		case outside:
			passOver(path, "the daemon runs outside this container, and may serve others; if not, name it under [containers]")
		default:
			up = append(up, path)
		}
	}
	if len(up)+len(down) == 0 && inDockerGroup(u) && !proc.InContainer() && !present(dockerSocket) {
		down = []string{dockerSocket}
	}
	switch {
	case len(up) > 0:
		choice.Containers = rules.Containers{Socket: up[0]}
	case len(down) > 0:
		choice.Containers = rules.Containers{Socket: down[0], Optional: true}
		choice.Warnings = append(choice.Warnings, "the daemon at "+down[0]+" is down; once it runs, the machine is not clean until `scrub baseline update --all` records it")
	default:
		return choice
	}
	for _, path := range slices.Concat(up, down)[1:] {
		passOver(path, "a policy names one daemon, and this one's is "+choice.Containers.Socket)
	}
	return choice
}

// reachableSockets returns each socket once: the system's first, and the user's own last.
func reachableSockets(u *account.User, found []string) (paths []string) {
	own := fmt.Sprintf("/run/user/%d/", u.UID)
	who := tree.Access{User: u}
	var seen []os.FileInfo
	for _, name := range slices.Concat([]string{dockerSocket, "/var" + dockerSocket, "/run/podman/podman.sock"},
		slices.Sorted(slices.Values(found)), []string{own + "docker.sock", own + "podman/podman.sock"}) {
		speaksDocker := slices.Contains([]string{"docker.sock", "podman.sock"}, filepath.Base(name))
		path, _ := filepath.EvalSymlinks(name) // "" is no socket
		info, err := os.Stat(path)
		isSocket := err == nil && info.Mode().Type() == os.ModeSocket
		if !speaksDocker || !isSocket || !who.Enters(path) || !who.Writes(path) {
			continue
		}
		if !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			seen, paths = append(seen, info), append(paths, path)
		}
	}
	return paths
}

func (s *Scope) probe(ctx context.Context, path string) (outside bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, engineTime)
	defer cancel()
	d, err := s.greet(ctx, path)
	if err != nil {
		return false, err
	}
	return d.outside.Load(), d.Close()
}

// startsOnDemand reports whether the user's own systemd listens at a socket.
func (s *Scope) startsOnDemand(path string) bool {
	all, _ := proc.All() // the census of processes reports what cannot be listed
	sockets := proc.BoundSockets()
	for _, p := range all {
		if p.Name != "systemd" || s.User.UID == 0 {
			continue
		}
		if owner, _, err := proc.ReadOwner(p.PID); err != nil || owner.Real != s.User.UID {
			continue
		}
		open, err := proc.Descriptors(p.PID)
		if err != nil && s.RootOf(path) != "" && filepath.Base(path) == "podman.sock" {
			return true // without root it cannot be seen, and this is how Podman ships
		}
		for _, target := range open {
			if sockets[target] == path {
				return true
			}
		}
	}
	return false
}

func inDockerGroup(u *account.User) bool {
	group, err := user.LookupGroup("docker")
	return err == nil && slices.ContainsFunc(u.Groups, func(gid uint32) bool { return strconv.Itoa(int(gid)) == group.Gid })
}

func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
