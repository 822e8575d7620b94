package preset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// Enrolment names the scrub that the hooks will call.
type Enrolment struct{ Program, Policy, State string }

// Check refuses a runner whose hooks could not be installed safely. program is
// the path of scrub.
func (r *Runner) Check(program string) error {
	if err := plain(program, r.User, r.wrapperFolder()); err != nil || os.Geteuid() != 0 || r.User == "root" {
		return err
	}
	if _, err := spawn.Find("sudo"); err != nil && r.needsSudo() {
		return fault.New("install sudo, or run init as "+r.User+" for the weaker same-user set-up", "the hooks need sudo to call scrub as root")
	}
	return r.checkOutOfReach(program)
}

func (r *Runner) checkOutOfReach(program string) error {
	for path := program; ; path = filepath.Dir(path) {
		var stat syscall.Stat_t
		if err := syscall.Stat(path, &stat); err != nil {
			return err
		}
		if r.mayReplace(stat) {
			return fault.New("install it as root, in /usr/local/bin for one, and run it from there",
				"%s would run as root, but %s can alter %s", program, r.User, path)
		}
		if path == "/" {
			return nil
		}
	}
}

func (r *Runner) mayReplace(stat syscall.Stat_t) bool {
	u, err := account.Lookup(r.User)
	if err != nil {
		return true
	}
	byGroup := stat.Mode&0o020 != 0 && slices.Contains(u.Groups, stat.Gid)
	return u.Owns(stat.Uid) || byGroup || stat.Mode&0o002 != 0
}

// plain refuses a word that a shell, sudo or systemd would read as more than a word.
func plain(words ...string) error {
	for _, word := range words {
		if !regexp.MustCompile(`^[\w/][\w./@+-]*$`).MatchString(word) {
			return fault.New("use only letters, digits and . / @ + - _ in it", "%q cannot be written into a hook and a sudoers file", word)
		}
	}
	return nil
}

func (r *Runner) needsSudo() bool {
	callsAsRoot := r.User == "root" || r.Executor && owner(r.Dir) == "0"
	return os.Geteuid() == 0 && !callsAsRoot && !r.Served
}

func (r *Runner) wrapperFolder() string {
	if os.Geteuid() == 0 {
		return "/etc/scrub/hooks/" + r.User
	}
	return filepath.Join(r.Home, ".local/share/scrub/hooks")
}

// Install writes the hooks, the sudoers file and the boot unit, records the
// runner, and prints what the operator must still do. It replaces only files
// that it wrote before, and r.Files lists them afterwards.
func (r *Runner) Install(e Enrolment, w io.Writer) error {
	if err := errors.Join(r.Check(e.Program), plain(e.Policy, e.State)); err != nil {
		return err
	}
	if old, err := Load(e.State); err == nil && old != nil && !old.isSetUpLike(r) {
		if old.HasServe() && !r.HasServe() {
			_ = Systemctl(context.Background(), "stop", "--no-block", old.ServeUnit()) // there may be no systemd
		}
		if err := old.removeFiles(); err != nil {
			return err
		}
	}
	if r.Served { // serve records each boot itself
		if err := removeBootUnit(r.User); err != nil {
			return err
		}
	}
	files := slices.DeleteFunc(r.files(e), func(f file) bool { return f.optional && taken(f.path) })
	r.Files, r.Program = nil, e.Program
	for _, f := range files {
		if taken(f.path) {
			return fault.New("move it away, then run the same `scrub init` with --if-missing", "%s exists, and scrub did not write it", f.path)
		}
		r.Files = append(r.Files, f.path)
	}
	// The record comes first, so that uninstall finds whatever a crash leaves.
	if err := r.save(e.State); err != nil {
		return err
	}
	for _, f := range files {
		if err := f.write(); err != nil {
			return fault.New("make that path writable, then run the same `scrub init` with --if-missing", "write %s: %w", f.path, err)
		}
		fmt.Fprintf(w, "wrote %s\n", f.path)
	}
	if wire := r.system().wire; wire != nil {
		if err := wire(r); err != nil {
			return err
		}
	}
	_ = Systemctl(context.Background(), "daemon-reload") // an image is built without systemd
	_, err := fmt.Fprintf(w, "\n%s", r.advice())
	return err
}

func (r *Runner) advice() string {
	switch {
	case !r.HasServe():
		return r.system().advice(r, r.wrapperFolder()) + r.cautions()
	case os.Geteuid() != 0:
		return "In place of the runner's own service, run:\n\nscrub serve --preset " + r.System + "\n"
	case r.Supervised:
		return r.system().advice(r, r.wrapperFolder()) + "\nscrub starts that service while the machine is clean. As root:\n\nsystemctl start " + r.ServeUnit() + "\n"
	}
	own := ""
	if r.Service != "" {
		own = "systemctl disable --now " + r.Service + "\n"
	}
	return fmt.Sprintf("scrub now starts the runner, so its own service must be off. As root:\n\n%ssystemctl start %s\n", own, r.ServeUnit())
}

func (r *Runner) cautions() (text string) {
	var stat syscall.Stat_t
	switch {
	case os.Geteuid() != 0:
		text = "\nAfter each boot, run `scrub baseline boot` before the runner starts.\n"
	case r.Service == "":
		text = fmt.Sprintf("\nFound no service for the runner. Give its unit After=%s.\n", bootUnitName(r.User))
	}
	if r.system().serving != nil && !r.Executor {
		text += "\nUnder hooks a job gets no view, and can read the runner's credential. Prefer --serve.\n"
	}
	if r.needsSudo() && r.Hooks != "" && syscall.Stat(r.Hooks, &stat) == nil && r.mayReplace(stat) {
		text += fmt.Sprintf("\nA job could delete the hooks in %s. Give that folder and its parent to root.\n", r.Hooks)
	}
	return text
}

// file is one thing that Install writes: a link if target is set.
type file struct {
	path, text, target string
	mode               fs.FileMode
	optional           bool                    // the operator's own may stand in its place
	check              func(path string) error // judges the file before it takes effect
	plainer            string                  // the text to try if check refuses the first
}

func (f file) write() error {
	if err := makeParents(filepath.Dir(f.path)); err != nil {
		return err
	}
	if f.target != "" {
		return atomicfile.Symlink(f.target, f.path)
	}
	pending, err := atomicfile.Create(f.path, f.mode)
	if err != nil {
		return err
	}
	defer pending.Discard()
	if _, err := pending.WriteString(f.text); err != nil {
		return err
	}
	if f.check != nil {
		if err := f.check(pending.Name()); err != nil && f.plainer != "" {
			f.text, f.plainer = f.plainer, ""
			pending.Discard()
			return f.write()
		} else if err != nil {
			return err
		}
	}
	return pending.Commit(filepath.Base(f.path))
}

// makeParents makes folders that the task user can enter, whatever the umask.
func makeParents(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeParents(filepath.Dir(dir)); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755))
}

// checkSudoers asks visudo, since a bad file can lock everyone out of sudo.
func checkSudoers(path string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cmd := spawn.Command(ctx, nil, "visudo", "-c", "-f", path)
	if cmd.Err != nil {
		return nil // without visudo, the words were checked all the same
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("visudo: %w: %s", err, bytes.TrimSpace(out))
	}
	return nil
}

// ours reports whether Install wrote the file or the link at path.
func ours(path string) bool {
	if target, err := os.Readlink(path); err == nil {
		return pattern.Name("scrub-*.service", filepath.Base(target)) && filepath.Base(target) == filepath.Base(path)
	}
	text, _ := readConfig(path) // what cannot be read is not ours
	return bytes.Contains(text, []byte(stamp))
}

func taken(path string) bool {
	_, err := os.Lstat(path)
	return err == nil && !ours(path)
}

// Uninstall removes the hooks and units of a user's enrolment, except a file that
// the operator has replaced since.
func Uninstall(stateDir, user string) error {
	r, err := Load(stateDir)
	if r == nil {
		return cmp.Or(err, removeBootUnit(user))
	}
	if r.HasServe() {
		_ = Systemctl(context.Background(), "stop", "--no-block", r.ServeUnit()) // it may be waiting for the lock
	}
	if unwire := r.system().unwire; unwire != nil {
		if err := unwire(r); err != nil {
			return err
		}
	}
	if err := r.removeFiles(); err != nil {
		return err
	}
	// These fail, rightly, for a folder that holds anything else.
	_ = syscall.Rmdir(filepath.Join(unitFolder, r.Service+".d"))
	_ = syscall.Rmdir(r.wrapperFolder())
	_ = syscall.Rmdir(filepath.Dir(r.wrapperFolder()))
	return os.Remove(filepath.Join(stateDir, recordFile))
}

func (r *Runner) removeFiles() (err error) {
	for _, path := range slices.Backward(r.Files) {
		if ours(path) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

func (r *Runner) isSetUpLike(other *Runner) bool {
	return r.System == other.System && r.Dir == other.Dir && r.Served == other.Served && r.Supervised == other.Supervised && r.Executor == other.Executor
}
