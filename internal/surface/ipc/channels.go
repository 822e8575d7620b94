package ipc

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

// othersChannel is why something that is not the task user's stays, and what that costs.
func othersChannel(owner uint32) string {
	return fmt.Sprintf("it belongs to user %d and tasks can write to it; its content is not compared", owner)
}

// Channels returns what tasks can write to and no surface lists: other users' keys,
// and the named pipes that a process holds open, but for those that are compared.
func Channels(s *surface.Scope, compared []string) []surface.Note {
	return slices.Concat(othersKeys(s), openPipes(s, compared))
}

// othersKeys reads the table twice, since it shows only the keys that its reader may view.
func othersKeys(s *surface.Scope) (notes []surface.Note) {
	table, _ := proc.ReadFile("/proc/keys") // absent without keyrings, and masked in most containers
	_ = spawn.OnThread(s.User, func() error {
		more, err := proc.ReadFile("/proc/keys")
		table = append(table, more...)
		return err
	})
	seen := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		row := strings.Fields(line) // serial, flags, usage, expiry, permissions, uid, gid, type, description
		if len(row) < 9 || seen[row[0]] || strings.ContainsAny(row[1], "RDi") || row[3] == "expd" {
			continue
		}
		seen[row[0]] = true
		permissions, _ := strconv.ParseUint(row[4], 16, 32) // the kernel's own text
		owner, group := uint32(proc.Number(row[5])), uint32(proc.Number(row[6]))
		const write, setAttributes, groupShift = 0x04, 0x20, 8
		if slices.Contains(s.User.Groups, group) && permissions>>groupShift&0xff != 0 {
			permissions >>= groupShift
		}
		if !s.User.Owns(owner) && permissions&(write|setAttributes) != 0 {
			noun := "key"
			if row[7] == "keyring" {
				noun = "keyring"
			}
			notes = append(notes, surface.Note{Name: fmt.Sprintf("%s %s (0x%s)", noun, strings.TrimSuffix(row[8], ":"), row[0]), Why: othersChannel(owner)})
		}
	}
	return notes
}

// openPipes leaves out the pipes that nothing holds, since those keep no bytes.
func openPipes(s *surface.Scope, compared []string) (notes []surface.Note) {
	handles, _ := process.Handles(s)
	access := tree.Access{User: s.User}
	for _, h := range handles {
		if !h.IsPipe() || h.Deleted || slices.Contains(compared, h.Path) {
			continue
		}
		var here unix.Stat_t // its holder may be in another mount namespace
		if unix.Lstat(h.Path, &here) == nil && here.Ino == h.Ino && access.Enters(h.Path) && access.Writes(h.Path) {
			notes = append(notes, surface.Note{Name: h.Path, Why: fmt.Sprintf("a pipe of user %d that tasks can write to; process %d holds it open, so it keeps what nobody reads", h.UID, h.PID)})
			compared = append(slices.Clip(compared), h.Path)
		}
	}
	return notes
}
