package ipc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// Keyrings is the surface of the kernel's keys. Not even root can reach another
// user's rings, so all of it runs on a thread that has the user's ids.
type Keyrings struct{ *surface.Scope }

// keyLink is a key's place in a ring, or with no key, damage to the ring itself.
type keyLink struct {
	surface.Item
	ring, key int
}

// keyWalk gathers the links below the rings that outlive a task.
type keyWalk struct {
	*surface.Scope
	links   []keyLink
	gaps    []surface.Note
	sealed  error // why the user's rings cannot be opened
	tops    map[int]bool
	entered map[int]bool
}

// Name implements surface.Surface.
func (Keyrings) Name() string { return "keyring" }

// List implements surface.Surface.
func (s Keyrings) List(context.Context) (surface.Listing, error) {
	var listing surface.Listing
	err := spawn.OnThread(s.User, func() error {
		w, err := s.walk()
		if ask.Denied(err) {
			listing.Gaps = s.unreachable()
			return nil
		}
		listing.Gaps = w.gaps
		if w.sealed != nil {
			w.noteSealed(&listing)
		}
		recorded := s.RecordedIDs("keyring")
		for _, link := range w.links {
			listing.Items = append(listing.Items, link.Item)
			if recorded[link.ID] {
				listing.Survivors = append(listing.Survivors, surface.Note{Name: link.Name, Why: surface.InBaseline})
			}
		}
		return err
	})
	return listing, err
}

// Undo unlinks the key, which the kernel destroys with its last link. Revoking
// it instead would destroy a recorded key that the task had only linked.
func (s Keyrings) Undo(_ context.Context, change surface.Change) error {
	if change.Was != nil {
		return fault.New("put the key back as it was, or run `scrub baseline update`", "the baseline holds no copy of a key, so it cannot be restored")
	}
	return spawn.OnThread(s.User, func() error {
		w, err := s.walk()
		for _, link := range w.links {
			if link.ID != change.Now.ID {
				continue
			}
			if link.key == 0 {
				return w.mendRing(link.ring)
			}
			if _, err := unix.KeyctlInt(unix.KEYCTL_UNLINK, link.key, link.ring, 0, 0); err != nil && !keyGone(err) {
				return fault.New("give the ring its write permission back with `keyctl setperm`, or reboot", "unlink: %w", err)
			}
		}
		return err
	})
}

func (s Keyrings) walk() (*keyWalk, error) {
	w := &keyWalk{Scope: s.Scope, tops: map[int]bool{}, entered: map[int]bool{}}
	labels := []string{"@u", "@us", "persistent", "@s"}
	serials, errs := make([]int, len(labels)), make([]error, len(labels))
	serials[0], errs[0] = unix.KeyctlGetKeyringID(unix.KEY_SPEC_USER_KEYRING, false)
	if ask.Denied(errs[0]) {
		return w, errs[0]
	}
	if errors.Is(errs[0], unix.EACCES) && keysRefused() {
		return w, unix.ENOSYS
	}
	serials[1], errs[1] = unix.KeyctlGetKeyringID(unix.KEY_SPEC_USER_SESSION_KEYRING, false)
	serials[2], errs[2] = unix.KeyctlInt(unix.KEYCTL_GET_PERSISTENT, -1, unix.KEY_SPEC_THREAD_KEYRING, 0, 0)
	serials[3], errs[3] = unix.KeyctlGetKeyringID(unix.KEY_SPEC_SESSION_KEYRING, false)
	for _, ring := range []int{unix.KEY_SPEC_USER_KEYRING, unix.KEY_SPEC_USER_SESSION_KEYRING} {
		// Most keys can be read only by a thread that possesses them. If this
		// fails, the rings that it would have opened become gaps.
		_, _ = unix.KeyctlInt(unix.KEYCTL_LINK, ring, unix.KEY_SPEC_THREAD_KEYRING, 0, 0)
	}
	for _, serial := range serials {
		w.tops[serial] = true
	}
	for i, label := range labels {
		usersOwn := label == "@u" || label == "@us"
		switch {
		case errs[i] == nil:
			if usersOwn {
				w.inspect(serials[i], label)
			}
			w.enter(serials[i], label, label == "@s")
		case usersOwn && sealed(errs[i]):
			w.sealed = errs[i]
		case !ask.Denied(errs[i]) && !keyGone(errs[i]):
			w.gaps = append(w.gaps, surface.Note{Name: "keyring " + label, Why: "cannot be opened: " + errs[i].Error()})
		}
	}
	return w, nil
}

// inspect lists the damage to one of the user's rings. It comes before the ring's
// keys, which it may keep from being unlinked.
func (w *keyWalk) inspect(ring int, label string) {
	if damage := ringDamage(ring); damage != "" {
		w.links = append(w.links, keyLink{ring: ring, Item: surface.Item{ID: fmt.Sprint("damage ", ring, " ", proc.Boot()), Name: label + " (settings)", Detail: damage}})
	}
}

// enter lists a ring. In a shared one, other users' keys are left out.
func (w *keyWalk) enter(ring int, path string, shared bool) {
	if w.entered[ring] {
		return
	}
	w.entered[ring] = true
	content, err := readKey(ring)
	if err != nil && !keyGone(err) {
		w.gaps = append(w.gaps, surface.Note{Name: "keyring " + path, Why: "cannot be read: " + err.Error()})
	}
	for ; len(content) >= 4; content = content[4:] {
		if key := int(binary.NativeEndian.Uint32(content)); !w.tops[key] {
			w.add(ring, key, path, shared)
		}
	}
}

func (w *keyWalk) add(ring, key int, path string, shared bool) {
	description, err := unix.KeyctlString(unix.KEYCTL_DESCRIBE, key)
	if keyGone(err) {
		return
	}
	link := keyLink{ring: ring, key: key, Item: surface.Item{ID: fmt.Sprint(ring, " ", key, " ", proc.Boot())}}
	parts := strings.SplitN(description, ";", 5) // type, uid, gid, permissions, name
	if len(parts) < 5 {
		link.Name, link.Detail = fmt.Sprintf("%s/%#x", path, key), "a key that hides its description"
		w.links = append(w.links, link)
		return
	}
	if shared && !w.User.Owns(uint32(proc.Number(parts[1]))) {
		return
	}
	link.Name, link.Detail = path+"/"+parts[4], "key of type "+parts[0]
	var payload []byte
	if parts[0] != "keyring" {
		payload, _ = readKey(key) // some types can never be read; the description stands for those
	}
	link.Value = w.Digest(description, string(payload))
	isInvocationID := parts[0] == "user" && parts[4] == "invocation_id" && parts[3] == "0b0b0000" && len(payload) == 16
	if shared && isInvocationID {
		link.Spared = "systemd's id for the service that scrub runs in"
	}
	clear(payload)
	w.links = append(w.links, link)
	if parts[0] == "keyring" {
		w.enter(key, link.Name, false)
	}
}

// unreachable returns a gap if the user has keys although scrub may not call
// keyctl: then the task is not under the same filter.
func (s Keyrings) unreachable() []surface.Note {
	for _, key := range visibleKeys() {
		if key.kind != "keyring" && key.name != "invocation_id" && s.User.Owns(key.uid) {
			return []surface.Note{{Name: "keyrings", Why: "the user has keys, but scrub is denied keyctl"}}
		}
	}
	return nil
}

// keysRefused reports whether no key can be made even in this thread's own ring, which
// no task can bring about. That is how gVisor says that it has none.
func keysRefused() bool {
	_, err := unix.AddKey("keyring", "scrub", nil, unix.KEY_SPEC_THREAD_KEYRING)
	return errors.Is(err, unix.EACCES)
}

func readKey(key int) ([]byte, error) {
	var buffer []byte
	for range 8 { // it may grow between two calls
		size, err := unix.KeyctlBuffer(unix.KEYCTL_READ, key, buffer, 0)
		if err != nil {
			return nil, err
		}
		if size <= len(buffer) {
			return buffer[:size], nil
		}
		buffer = make([]byte, size)
	}
	return nil, unix.EAGAIN
}

func keyGone(err error) bool {
	return errors.Is(err, unix.ENOKEY) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EKEYREVOKED) || errors.Is(err, unix.EKEYEXPIRED)
}
