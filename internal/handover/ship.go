package handover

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
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/verdict"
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

// IsArchive reports whether an entry has the name and the type of one of scrub's archives.
func IsArchive(entry os.DirEntry) bool {
	return entry.Type().IsRegular() && archiveName().MatchString(entry.Name())
}

// Shipper sends archives where a policy's [[ship]] entries say.
type Shipper struct {
	Store
	Scope *scope.Scope
	// StageOnly leaves archives in the state folder, for DeliverStaged.
	StageOnly bool
}

// Logs archives the files that each [[ship]] names, unless their stamp is among
// the shipped. It returns the present stamps: after an error, of those that are saved.
func (s Shipper) Logs(ctx context.Context, title string, shipped []string, r *audit.Report) (stamps []string, err error) {
	for _, rule := range s.Policy.Ship {
		logs, err := Glob(ctx, s.Scope.RealGlobs(rule.Paths...), s.Scope.WarmFolders()...)
		if err != nil {
			return nil, err
		}
		stamp := logs.Stamp() + destination(rule)
		if !slices.Contains(shipped, stamp) && !logs.Empty() {
			if err := s.Ship(ctx, rule, title, logs, r); err != nil {
				return stamps, fault.New("make room in "+s.Dir, "cannot save the logs, so they were not wiped: %w", err)
			}
		}
		stamps = append(stamps, stamp)
		if n := len(logs.Skipped); n > 0 {
			verdict.Warn(r, fmt.Sprintf("%d of the paths to ship were left out, such as %s", n, logs.Skipped[0]))
		}
	}
	return stamps, nil
}

// destination is a short name for where a rule sends its archives.
func destination(rule rules.Ship) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", rule.To, rule.Command))
	return fmt.Sprintf("%x", sum[:4])
}

// Ship makes the archive durable in the state folder, and removes it from
// there only once it is delivered. If the folder has no room, the archive goes
// straight to its destination. So an error means that the files are not saved
// anywhere, while a failed delivery is a warning.
func (s Shipper) Ship(ctx context.Context, rule rules.Ship, title string, files *Listing, r *audit.Report) error {
	if s.Room == nil {
		return s.ship(ctx, rule, title, files, r)
	}
	tails, cut := files.tails(s.Room.Bytes / 2) // the destination may be on the same disk
	if tails.Empty() && !files.Empty() {
		return &NoRoom{files.room(), unix.ENOSPC}
	}
	if err := s.ship(ctx, rule, title, tails, r); err != nil {
		return err
	}
	files.Skipped = append(files.Skipped, tails.Skipped...)
	if len(cut) > 0 {
		verdict.WarnAnyone(r, fmt.Sprintf("the disk is full, so %d of the files to ship were cut to their ends, or left out", len(cut)))
		verdict.Warn(r, few("not shipped in full: ", cut)...)
	}
	return nil
}

func (s Shipper) ship(ctx context.Context, rule rules.Ship, title string, files *Listing, r *audit.Report) error {
	suffix := "-" + destination(rule) + ".tar.gz"
	name := time.Now().UTC().Format("20060102T150405Z-") + title + "-" + strings.ToLower(rand.Text()[:8]) + suffix
	path, unlisted := filepath.Join(s.Dir, state.UnshippedFolder, name), len(files.Skipped)
	archive := func(w io.Writer) error {
		files.Skipped = files.Skipped[:unlisted] // each attempt adds its own
		return files.Archive(ctx, w, s.User, s.Needles)
	}
	switch err := stage(path, archive); {
	case s.StageOnly:
		return err
	case state.IsFull(err):
		if failure := s.stream(ctx, rule, name, archive); failure != nil {
			return &NoRoom{state.FileRoom(files.room().Bytes), fmt.Errorf("%w, and shipping failed: %w", err, failure)}
		}
	case err != nil:
		return err
	default:
		s.deliverOrKeep(ctx, rule, path, suffix, r)
		return nil
	}
	s.catchUp(ctx, rule, suffix)
	return nil
}

func stage(path string, archive func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	halves, _ := filepath.Glob(pattern.Quote(filepath.Dir(path)) + "/*" + atomicfile.Suffix) // the pattern is valid
	for _, half := range halves {
		_ = os.Remove(half) // a crash left it, and its files were not wiped
	}
	return atomicfile.Fill(path, state.FileMode, archive)
}

// stream sends an archive as it is made.
func (s Shipper) stream(ctx context.Context, rule rules.Ship, name string, archive func(io.Writer) error) error {
	r, w := io.Pipe()
	packed := make(chan struct{})
	go func() {
		defer close(packed)
		w.CloseWithError(archive(w))
	}()
	err := s.send(ctx, rule, name, r)
	_ = r.Close() // never fails
	<-packed
	return err
}

func (s Shipper) send(ctx context.Context, rule rules.Ship, name string, archive io.Reader) error {
	if rule.To != "" {
		return deposit(archive, s.Scope.Real(rule.To), name)
	}
	return s.Call(ctx, shipTime, rule.Command, []string{"SCRUB_ARCHIVE=" + name}, archive)
}

// catchUp sends older archives to a destination that has just shown that it works.
func (s Shipper) catchUp(ctx context.Context, rule rules.Ship, suffix string) {
	waiting := slices.DeleteFunc(s.Unshipped(), func(path string) bool { return !strings.HasSuffix(path, suffix) })
	for _, path := range waiting[:min(len(waiting), shipRetries)] {
		if s.deliver(ctx, rule, path) != nil {
			break // every report names what is still waiting
		}
	}
}

// DeliverStaged sends what is waiting, the newest first, until a destination fails.
func (s Shipper) DeliverStaged(ctx context.Context, r *audit.Report) {
	for _, rule := range s.Policy.Ship {
		suffix := "-" + destination(rule) + ".tar.gz"
		waiting := slices.DeleteFunc(s.Unshipped(), func(path string) bool { return !strings.HasSuffix(path, suffix) })
		if len(waiting) > 0 {
			s.deliverOrKeep(ctx, rule, waiting[len(waiting)-1], suffix, r)
		}
	}
}

func (s Shipper) deliverOrKeep(ctx context.Context, rule rules.Ship, path, suffix string, r *audit.Report) {
	if err := s.deliver(ctx, rule, path); err != nil {
		r.Warnings = append(r.Warnings, fmt.Sprintf("shipping failed (%v); the archive is kept as %s", err, path))
		return
	}
	s.catchUp(ctx, rule, suffix)
}

func (s Shipper) deliver(ctx context.Context, rule rules.Ship, path string) error {
	archive, err := state.OpenRecord(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := s.send(ctx, rule, filepath.Base(path), archive); err != nil {
		return err
	}
	return s.discard(ctx, path)
}

// Call runs one of the policy's commands as scrub's own user. What it prints
// is discarded, since it could hold a secret.
func (s Store) Call(ctx context.Context, limit time.Duration, command, env []string, stdin io.Reader) error {
	return s.call(ctx, limit, command, env, stdin, nil)
}

// Ask is Call for a command whose output is wanted, up to 1 MiB.
func (s Store) Ask(ctx context.Context, limit time.Duration, command []string, env ...string) ([]byte, error) {
	var answer answer
	err := s.call(ctx, limit, command, env, nil, &answer)
	return answer, err
}

type answer []byte

func (a *answer) Write(p []byte) (int, error) {
	if len(*a)+len(p) > 1<<20 {
		return 0, errors.New("it printed over 1 MiB")
	}
	*a = append(*a, p...)
	return len(p), nil
}

func (s Store) call(ctx context.Context, limit time.Duration, command, env []string, stdin io.Reader, stdout io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	program, err := s.Program(command[0])
	if err != nil {
		return err
	}
	cmd := spawn.Command(ctx, nil, program, command[1:]...)
	cmd.Env, cmd.Stdin = append(append(cmd.Env, env...), "SCRUB_USER="+s.User.Name), stdin
	cmd.Stdout = stdout
	if err := spawn.RunBeside(cmd); err != nil {
		return fmt.Errorf("%s: %w", command[0], errors.Join(err, ctx.Err()))
	}
	return nil
}

// Unshipped lists the archives that wait for delivery, oldest first.
func (s Store) Unshipped() (paths []string) {
	folder := filepath.Join(s.Dir, state.UnshippedFolder)
	entries, _ := os.ReadDir(folder) // made by the first shipment
	for _, entry := range entries {
		if IsArchive(entry) {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths
}

// deposit copies an archive into a folder, where it appears whole or not at all.
// It follows no link, which may be a task's.
func deposit(archive io.Reader, to, name string) error {
	folder, err := OpenFolder(to, 0o700)
	if err != nil {
		return err
	}
	f, err := atomicfile.CreateIn(folder, "."+name, state.FileMode)
	if err != nil {
		return err
	}
	defer f.Discard()
	if _, err := io.Copy(f, archive); err != nil {
		return err
	}
	return f.Commit(name)
}
