package scrub

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/rules"
)

const (
	shipTime    = 5 * time.Minute
	shipRetries = 10 // older archives that follow one that got through
)

// archiveName matches TIME-TITLE-RANDOM-DESTINATION.tar.gz.
var archiveName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\d{8}T\d{6}Z-(run\d+-)?(logs|record)-[0-9a-z]{8}-[0-9a-f]{8}\.tar\.gz$`)
})

// archiveGlob matches those names in a destination, and the name that one has
// while it is being written.
const archiveGlob = "{,.}????????T??????Z-{,run*-}{logs,record}-????????-????????.tar.gz"

// shipLogs archives the files that each [[ship]] names, unless they are as
// they were when it last did.
func (m *Machine) shipLogs(ctx context.Context, t *state.Task, r *audit.Report) error {
	var stamps []string
	for _, rule := range m.policy.Ship {
		logs, err := handover.Glob(ctx, m.shipGlobs(rule))
		if err != nil {
			return err
		}
		stamp := logs.Stamp() + destination(rule)
		if stamps = append(stamps, stamp); !slices.Contains(t.Shipped, stamp) && !logs.Empty() {
			if err := m.ship(ctx, rule, archiveTitle(t.Open, "logs"), logs, r); err != nil {
				return fault.New("make room in "+m.StateDir(), "cannot save the logs, so nothing was wiped: %w", err)
			}
		}
		if n := len(logs.Skipped); n > 0 {
			r.Warnings = append(r.Warnings, fmt.Sprintf("%d of the paths to ship were left out, such as %s", n, logs.Skipped[0]))
		}
	}
	if slices.Equal(stamps, t.Shipped) {
		return nil
	}
	t.Shipped = stamps
	return state.WriteTask(m.StateDir(), t)
}

func (m *Machine) shipGlobs(rule rules.Ship) (globs []string) {
	for _, glob := range rule.Paths {
		globs = append(globs, filepath.Clean(m.glob(glob)))
	}
	return globs
}

func archiveTitle(open *state.OpenTask, what string) string {
	if open == nil {
		return what
	}
	return "run" + open.Run + "-" + what
}

// destination is a short name for where a rule sends its archives.
func destination(rule rules.Ship) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", rule.To, rule.Command))
	return fmt.Sprintf("%x", sum[:4])
}

// ship makes the archive durable in the state folder, and removes it from
// there only once it is delivered. So an error means that the files are not
// saved anywhere, while a failed delivery is a warning.
func (m *Machine) ship(ctx context.Context, rule rules.Ship, title string, files *handover.Listing, r *audit.Report) error {
	suffix := "-" + destination(rule) + ".tar.gz"
	name := time.Now().UTC().Format("20060102T150405Z-") + title + "-" + strings.ToLower(rand.Text()[:8]) + suffix
	path := filepath.Join(m.StateDir(), state.UnshippedFolder, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	halves, _ := filepath.Glob(rules.QuoteGlob(filepath.Dir(path)) + "/*" + state.Unfinished) // the pattern is valid
	for _, half := range halves {
		_ = os.Remove(half) // a crash left it, and its files were not wiped
	}
	if err := state.Publish(path, func(w io.Writer) error { return files.Archive(ctx, w, m.user) }); err != nil {
		return err
	}
	if err := m.deliver(ctx, rule, path); err != nil {
		r.Warnings = append(r.Warnings, fmt.Sprintf("shipping failed (%v); the archive is kept as %s", err, path))
		return nil
	}
	m.catchUp(ctx, rule, suffix)
	return nil
}

// catchUp sends older archives to a destination that has just shown that it works.
func (m *Machine) catchUp(ctx context.Context, rule rules.Ship, suffix string) {
	waiting := slices.DeleteFunc(m.unshipped(), func(path string) bool { return !strings.HasSuffix(path, suffix) })
	for _, path := range waiting[:min(len(waiting), shipRetries)] {
		if m.deliver(ctx, rule, path) != nil {
			break // every report names what is still waiting
		}
	}
}

func (m *Machine) deliver(ctx context.Context, rule rules.Ship, path string) error {
	archive, err := state.OpenRecord(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer archive.Close()
	if rule.To != "" {
		err = m.deposit(archive, filepath.Clean(m.user.Expand(rule.To)), filepath.Base(path))
	} else {
		err = m.call(ctx, shipTime, rule.Command, []string{"SCRUB_ARCHIVE=" + filepath.Base(path)}, archive)
	}
	if err != nil {
		return err
	}
	return os.Remove(path)
}

// deposit copies an archive into a folder, where it appears whole or not at all.
func (m *Machine) deposit(archive io.Reader, to, name string) error {
	if m.depot().Place(to) == handover.Outside { // in a root, a link may be a task's
		to = resolved(to)
	}
	folder, err := handover.OpenFolder(to, 0o700)
	if err != nil {
		return err
	}
	defer folder.Close()
	dir, temp := int(folder.Fd()), "."+name
	_ = unix.Unlinkat(dir, temp, 0) // there only after a crash
	fd, err := unix.Openat(dir, temp, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("write in %s: %w", to, err)
	}
	f := os.NewFile(uintptr(fd), filepath.Join(to, name))
	_, err = io.Copy(f, archive)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, unix.Unlinkat(dir, temp, 0))
	}
	if err := unix.Renameat(dir, temp, dir, name); err != nil {
		return err
	}
	if readable, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil { // a drop box cannot be read
		_ = unix.Fsync(readable) // nor can every filesystem sync a folder
		unix.Close(readable)
	}
	return nil
}

// call runs one of the policy's commands as scrub's own user. What it prints
// is discarded, since it could hold a secret.
func (m *Machine) call(ctx context.Context, limit time.Duration, command, env []string, stdin io.Reader) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	program, err := m.depot().Program(command[0])
	if err != nil {
		return err
	}
	cmd := spawn.Command(ctx, nil, program, command[1:]...)
	cmd.Env, cmd.Stdin = append(append(cmd.Env, env...), "SCRUB_USER="+m.user.Name), stdin
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", command[0], errors.Join(err, ctx.Err()))
	}
	return nil
}

// unshipped lists the archives that wait for delivery, oldest first.
func (m *Machine) unshipped() (paths []string) {
	folder := filepath.Join(m.StateDir(), state.UnshippedFolder)
	entries, _ := os.ReadDir(folder) // made by the first shipment
	for _, entry := range entries {
		if entry.Type().IsRegular() && archiveName().MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths
}

func (m *Machine) unshippedNotice() []string {
	waiting := m.unshipped()
	if len(waiting) == 0 {
		return nil
	}
	notice := fmt.Sprintf("archives that could not be shipped: %d, in %s", len(waiting), filepath.Dir(waiting[0]))
	if !m.Trusted() {
		notice += ", where the next task can read them"
	}
	return []string{notice}
}

// exposedArchives warns of each destination that is open to the next task.
func (m *Machine) exposedArchives() (warnings []string) {
	for _, rule := range m.policy.Ship {
		if to := filepath.Clean(m.user.Expand(rule.To)); rule.To != "" && m.access().Controls(resolved(to)) {
			warnings = append(warnings, "the next task can get at the archives in "+to+"; ship them to a command, or to a folder that is not the task user's to change")
		}
	}
	return warnings
}
