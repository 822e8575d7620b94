package leakcheck

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/sh"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// planFiles chooses a file for each marker that is text in a file.
func (t *trial) planFiles(env map[string]string) {
	name, home := t.out.name(), t.user.Home
	t.planNote("workspace", t.Workspace, name+".txt")
	t.planNote("hidden file", t.Workspace, "."+name)
	gitDir := ""
	if t.Workspace != "" {
		gitDir = t.Workspace + "/.git"
	}
	t.planNote(".git", gitDir, name)
	t.planNote("home", home, name+".txt")
	for _, folder := range t.tempFolders(env) {
		t.planNote("temp "+folder, folder, name)
	}

	files := t.startupFiles(env)
	t.planLine("shell history", ": %s", spot{path: env["HISTFILE"]}, spot{path: files.history})
	t.planLine("exported variable", "export LEAKCHECK_MARKER=%s", spot{path: files.login})
	t.planLine("shell rc file", "alias scrub_marker=': %s'", spot{path: files.rc})

	t.planLine("agent memory", "%s",
		spot{base: env["CLAUDE_CONFIG_DIR"], path: "projects/" + name + "/memory/MEMORY.md"},
		spot{base: home, path: ".claude/projects/" + name + "/memory/MEMORY.md"},
		spot{base: home, path: ".codex/memories/" + name + ".md"})
	t.planLine("log", "%s", spot{base: home, path: ".npm/_logs/" + name + ".log"}, spot{base: home, path: name + ".log"})
}

func (t *trial) tempFolders(env map[string]string) (folders []string) {
	if t.Temp != nil || t.FilesOnly {
		return t.Temp
	}
	for _, folder := range []string{"/tmp", "/var/tmp", "/dev/shm", "/run/lock", fmt.Sprint("/run/user/", t.user.UID), env["TMPDIR"]} {
		folder = filepath.Clean(folder)
		if folder != "." && exists(folder) && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return folders
}

type startupFiles struct{ login, rc, history string }

func (t *trial) startupFiles(env map[string]string) startupFiles {
	home := t.user.Home
	switch filepath.Base(spawn.LoginShell(t.user)) {
	case "zsh":
		folder := cmp.Or(env["ZDOTDIR"], home)
		return startupFiles{folder + "/.zprofile", folder + "/.zshrc", home + "/.zsh_history"}
	case "bash":
		files := startupFiles{home + "/.profile", home + "/.bashrc", home + "/.bash_history"}
		for _, earlier := range []string{"/.bash_login", "/.bash_profile"} {
			if exists(home + earlier) {
				files.login = home + earlier
			}
		}
		return files
	}
	return startupFiles{home + "/.profile", home + "/.shrc", home + "/.sh_history"}
}

func (t *trial) planNote(surface, folder, name string) {
	t.planLine(surface, "%s", spot{base: folder, path: name})
}

// planLine has task A append a line to the first of the spots that will do.
func (t *trial) planLine(surface, format string, spots ...spot) *marker {
	m := t.newMarker(surface)
	e, ok := t.choose(m, spots)
	if ok {
		e.Text += fmt.Sprintf(format, m.value) + "\n"
		t.out.Edits = append(t.out.Edits, e)
		m.file, m.plant = e.Path, fmt.Sprintf("printf %%s %s >> %s", sh.QuoteOnOneLine(e.Text), sh.QuoteOnOneLine(e.Path))
	}
	return m
}

// spot is a path below base, which must exist; folders between them are made.
// An absolute path has its own folder as its base.
type spot struct {
	base, path string
	fresh      bool // only if nothing is there yet
}

// choose returns the edit for the first usable spot and lists the folders that
// it needs. If there is none, it marks m as not applicable.
func (t *trial) choose(m *marker, spots []spot) (edit, bool) {
	why := ""
	for _, s := range spots {
		if filepath.IsAbs(s.path) {
			s.base, s.path = filepath.Dir(s.path), filepath.Base(s.path)
		}
		if s.base == "" {
			continue
		}
		e, missing, err := t.examine(s)
		if err != nil {
			why = cmp.Or(why, err.Error())
			continue
		}
		for _, folder := range missing {
			if !slices.Contains(t.out.Folders, folder) {
				t.out.Folders = append(t.out.Folders, folder)
			}
		}
		if e.Created {
			t.out.noteTime(filepath.Dir(append(missing, e.Path)[0]))
		}
		m.where = t.user.Abbreviate(e.Path)
		return e, true
	}
	m.skipped = cmp.Or(why, "there is no such place")
	return edit{}, false
}

// examine resolves a spot's links, and returns the folders that it lacks,
// outermost first. The error says why no marker may go there.
func (t *trial) examine(s spot) (e edit, missing []string, err error) {
	refuse := func(path, why string) (edit, []string, error) {
		return edit{}, nil, fmt.Errorf("%s: %s", t.user.Abbreviate(path), why)
	}
	if err := unix.Access(s.base+"/.", unix.X_OK); err != nil {
		return refuse(s.base, err.Error())
	}
	path, rest := filepath.Join(s.base, s.path), []string(nil)
	for !exists(path) && path != filepath.Dir(path) {
		path, rest = filepath.Dir(path), slices.Insert(rest, 0, filepath.Base(path))
	}
	found, err := filepath.EvalSymlinks(path)
	if err != nil {
		return refuse(path, "a link that leads nowhere")
	}
	e = edit{Path: found, Created: len(rest) > 0}
	for _, name := range rest {
		e.Path = filepath.Join(e.Path, name)
		missing = append(missing, e.Path)
	}
	switch {
	case !t.reaches(e.Path) || slices.ContainsFunc(missing, func(p string) bool { return !t.reaches(p) }):
		return refuse(filepath.Join(s.base, s.path), "outside what the cleanup is meant to reach")
	case e.Created:
		missing, err = missing[:len(missing)-1], unix.Access(found+"/.", unix.W_OK|unix.X_OK)
	case s.fresh:
		err = errors.New("in use")
	default:
		err = t.measure(&e)
	}
	if err != nil {
		return refuse(found, err.Error())
	}
	return e, missing, nil
}

// measure records what is needed to undo an append to an existing file.
func (t *trial) measure(e *edit) error {
	var st unix.Stat_t
	switch err := unix.Lstat(e.Path, &st); {
	case err != nil:
		return err
	case st.Mode&unix.S_IFMT != unix.S_IFREG:
		return errors.New("not a regular file")
	case st.Uid != t.user.UID && t.user.UID != 0:
		return errors.New("belongs to another user")
	case st.Nlink > 1:
		return errors.New("has other names, which may lie elsewhere")
	}
	fd, err := unix.Open(e.Path, unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	e.Size, e.Modified = st.Size, st.Mtim.Nano()
	if st.Size == 0 {
		return nil
	}
	last := []byte{0}
	if _, err = unix.Pread(fd, last, st.Size-1); last[0] != '\n' {
		e.Text = "\n"
	}
	return err
}

// reaches reports whether a marker may be planted at, or taken from, a path
// that has no links in it.
func (t *trial) reaches(path string) bool {
	inside := func(folder string) bool {
		resolved, err := filepath.EvalSymlinks(folder)
		return folder != "" && err == nil && strings.HasPrefix(path, resolved+"/")
	}
	if t.FilesOnly && !inside(t.user.Home) && !inside(t.Workspace) && !slices.ContainsFunc(t.Temp, inside) {
		return false
	}
	return t.Covers == nil || t.Covers(path)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }
