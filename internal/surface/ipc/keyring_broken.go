package ipc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
)

const (
	// ringRights are those that the kernel gives a new user keyring.
	ringRights = 0x1f3f0000
	// The kernel destroys keys in the background.
	collectTries, collectPause = 200, 10 * time.Millisecond
)

// keyRow is a line of /proc/keys.
type keyRow struct {
	serial           int
	uid              uint32
	inQuota, expires bool
	kind, name       string
}

// visibleKeys lists what the calling thread may view. The file is absent without
// keyrings, and masked in most containers.
func visibleKeys() (rows []keyRow) {
	data, _ := os.ReadFile("/proc/keys")
	for line := range strings.Lines(string(data)) {
		row := strings.Fields(line) // serial, flags, users, expiry, permissions, uid, gid, type, name
		if len(row) < 9 {
			continue
		}
		serial, _ := strconv.ParseInt(row[0], 16, 32)
		rows = append(rows, keyRow{
			serial: int(serial), uid: uint32(proc.Number(row[5])), inQuota: strings.Contains(row[1], "Q"), expires: row[3] != "perm",
			kind: row[7], name: strings.TrimSuffix(row[8], ":"),
		})
	}
	return rows
}

func sealed(err error) bool {
	return keyGone(err) || errors.Is(err, unix.EACCES)
}

// noteSealed tells of the user's rings when they cannot be opened.
func (w *keyWalk) noteSealed(listing *surface.Listing) {
	why := "the user's keyrings have expired or were revoked, and cannot be opened until the kernel collects them, by default after 5 minutes"
	if errors.Is(w.sealed, unix.EACCES) {
		why = "the user's keyrings have lost their permissions, and cannot be opened until a reboot"
	}
	if w.stranded() {
		listing.Gaps = append(listing.Gaps, surface.Note{Name: "keyring @u", Why: why + ", and the user has keys that may lie in them"})
	} else {
		listing.Warnings = append(listing.Warnings, why+"; no key is left in them, and tasks cannot use them")
	}
}

// stranded reports whether the user has keys that the walk did not reach, and that
// are not the system's. Any task can read their names, and perhaps their payloads.
func (w *keyWalk) stranded() bool {
	reached := map[int]bool{}
	for _, link := range w.links {
		reached[link.key] = true
	}
	for range collectTries {
		if !w.hasKeysBeyond(reached) {
			return false
		}
		time.Sleep(collectPause)
	}
	return true
}

func (w *keyWalk) hasKeysBeyond(reached map[int]bool) bool {
	user := strconv.Itoa(int(w.User.UID))
	unseenRings := map[string]bool{"_uid." + user: true, "_uid_ses." + user: true}
	systems := map[string]bool{"_ses": true, "_tid": true, "_pid": true, "_persistent." + user: true, ".user_reg": true, ".persistent_register": true}
	seen := 0
	for _, key := range visibleKeys() {
		if !w.User.Owns(key.uid) {
			continue
		}
		if key.inQuota {
			seen++
		}
		switch {
		case key.kind == "keyring" && unseenRings[key.name]:
			delete(unseenRings, key.name)
		case key.kind == "keyring" && systems[key.name], key.name == "invocation_id", reached[key.serial]:
		default:
			return true
		}
	}
	return keysCharged(user) > seen+len(unseenRings) // a key can hide from view, and still be read
}

// keysCharged returns how many keys count against a user's quota.
func keysCharged(user string) int {
	data, _ := os.ReadFile("/proc/key-users") // absent without keyrings
	for line := range strings.Lines(string(data)) {
		if row := strings.Fields(line); len(row) > 3 && row[0] == user+":" {
			count, _, _ := strings.Cut(row[3], "/")
			charged, _ := strconv.Atoi(count)
			return charged
		}
	}
	return 0
}

// ringDamage says how one of the user's rings differs from a new one, or returns "".
func ringDamage(ring int) string {
	// Linking a ring to itself always fails, and last of all for the cycle.
	_, err := unix.KeyctlInt(unix.KEYCTL_LINK, ring, ring, 0, 0)
	switch rights, group := settingsOf(ring); {
	case errors.Is(err, unix.EPERM):
		return "it is restricted, and takes no keys"
	case rights&ringRights != ringRights:
		return "it has lost permissions"
	case rights != ringRights:
		return "it has gained permissions"
	case group != noGroup():
		return "it has been given to a group"
	}
	for _, key := range visibleKeys() {
		if key.serial == ring && key.expires {
			return "it is set to expire"
		}
	}
	return ""
}

// settingsOf returns no rights for a key that hides them.
func settingsOf(key int) (rights uint32, group string) {
	description, _ := unix.KeyctlString(unix.KEYCTL_DESCRIBE, key)
	if parts := strings.SplitN(description, ";", 5); len(parts) == 5 {
		rights, _ := strconv.ParseUint(parts[3], 16, 32)
		return uint32(rights), parts[2]
	}
	return 0, ""
}

// noGroup is how the kernel shows the group of a ring that has none.
func noGroup() string {
	id, _ := os.ReadFile("/proc/sys/kernel/overflowgid") // hardly anyone changes it
	return cmp.Or(strings.TrimSpace(string(id)), "65534")
}

// mendRing makes one of the user's rings usable. If it must, it has the kernel start
// a new one, unless the baseline has keys in the old.
func (w *keyWalk) mendRing(ring int) error {
	_ = unix.KeyctlSetperm(ring, ringRights) // what fails shows as damage
	_, _ = unix.KeyctlInt(unix.KEYCTL_SET_TIMEOUT, ring, 0, 0, 0)
	damage := ringDamage(ring)
	if damage == "" {
		return nil
	}
	for id := range w.RecordedIDs("keyring") {
		if strings.HasPrefix(id, fmt.Sprint(ring, " ")) {
			return fault.New("reboot", "%s, and a new ring would lack the baseline's keys", damage)
		}
	}
	if _, err := unix.KeyctlInt(unix.KEYCTL_INVALIDATE, ring, 0, 0, 0); err != nil {
		return fault.New("reboot", "%s, and it cannot be replaced: %w", damage, err)
	}
	for range collectTries {
		if _, err := unix.KeyctlInt(unix.KEYCTL_LINK, unix.KEY_SPEC_USER_KEYRING, unix.KEY_SPEC_USER_SESSION_KEYRING, 0, 0); !keyGone(err) {
			break
		}
		time.Sleep(collectPause)
	}
	return nil // the final audit judges the new ring
}
