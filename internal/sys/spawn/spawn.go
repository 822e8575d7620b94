// Package spawn starts programs as the task user, confines them and reaps them.
package spawn

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
)

// SystemPath lists the folders that only root can normally write. Programs
// that scrub runs for itself come from here, never from a task's PATH.
const SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Find returns the path of a program on SystemPath. A name with a slash is
// only checked.
func Find(name string) (string, error) {
	if strings.Contains(name, "/") {
		return exec.LookPath(name)
	}
	for _, dir := range filepath.SplitList(SystemPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s: %w", name, exec.ErrNotFound)
}

// BareEnv is the environment that login(1) would give the user's shell.
func BareEnv(u *account.User) []string {
	return []string{"HOME=" + u.Home, "USER=" + u.Name, "LOGNAME=" + u.Name, "SHELL=" + u.Shell, "PATH=" + SystemPath}
}

// Credential returns what a child needs to become u, or nil if the caller is u.
func Credential(u *account.User) *syscall.Credential {
	if u.IsCaller() {
		return nil
	}
	return &syscall.Credential{Uid: u.UID, Gid: u.GID, Groups: u.Groups}
}

// Command prepares a program from SystemPath to run in "/", in a session of
// its own and with a bare environment: as u, or as the caller if u is nil.
// When ctx ends, its whole process group is killed.
func Command(ctx context.Context, u *account.User, program string, args ...string) *exec.Cmd {
	path, err := Find(program)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Path, cmd.Args[0], cmd.Err = path, program, err
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + SystemPath}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if u != nil {
		cmd.Env, cmd.SysProcAttr.Credential = BareEnv(u), Credential(u)
	}
	cmd.WaitDelay = time.Second
	cmd.Cancel = func() error {
		if err := syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); err != nil {
			return os.ErrProcessDone
		}
		return nil
	}
	return cmd
}

// Search finds a program as a shell would in this folder, with these variables and the
// calling thread's rights. With os.ErrPermission it returns the file that cannot be run.
func Search(name, dir string, env []string) (found string, err error) {
	folders := []string{""}
	if !strings.Contains(name, "/") {
		folders = filepath.SplitList(SystemPath)
		for _, entry := range env {
			if path, ok := strings.CutPrefix(entry, "PATH="); ok {
				folders = filepath.SplitList(path)
			}
		}
	}
	err = os.ErrNotExist
	for _, folder := range folders {
		path := filepath.Join(folder, name)
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		switch info, failure := os.Stat(path); {
		case failure == nil && info.Mode().IsRegular() && unix.Access(path, unix.X_OK) == nil:
			return path, nil
		case failure == nil, errors.Is(failure, os.ErrPermission) && strings.Contains(name, "/"):
			found, err = path, os.ErrPermission
		}
	}
	return found, err
}
