package container

import (
	"os"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/proc"
)

// ownContainer returns a test for the id of the container that scrub runs in.
// No one sign is always there, so any will do.
func ownContainer() func(id string) bool {
	signs := proc.Cgroup(os.Getpid())
	podman, _ := proc.ReadFile("/run/.containerenv")
	table, _ := mounts.All()
	for _, m := range table {
		if slices.Contains([]string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/run/.containerenv"}, m.Mountpoint) {
			signs += " " + m.Root
		}
	}
	host, _ := os.Hostname()
	return func(id string) bool { return strings.Contains(signs+string(podman), id) || host == shortID(id) }
}
