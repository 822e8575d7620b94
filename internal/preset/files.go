package preset

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// maxConfig bounds a runner's settings and a job's description. GitHub's event
// payloads, the largest, are capped at 25 MB.
const maxConfig = 32 << 20

func tempFolders() []string { return []string{"/tmp", "/var/tmp", "/dev/shm"} }

// readConfig reads a regular file, less any byte order mark, and never waits on
// a pipe. A missing file is errAbsent.
func readConfig(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, errAbsent
	}
	if err != nil {
		return nil, err
	}
	return readAll(f)
}

func readAll(f *os.File) ([]byte, error) {
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errAbsent
	}
	data, err := io.ReadAll(io.LimitReader(f, maxConfig+1))
	if len(data) > maxConfig {
		return nil, fmt.Errorf("%s is larger than %d MiB", f.Name(), maxConfig>>20)
	}
	return bom.Decode(data), err
}

// settings reads lines of key=value or key: value as Buildkite's agent does. The value may be quoted.
func settings(text []byte) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(string(text)) {
		line = strings.TrimPrefix(strings.TrimSpace(line), "export")
		key, value, ok := strings.Cut(line, "=")
		if !ok {
			key, value, ok = strings.Cut(line, ":")
		}
		if !ok || strings.Contains(key, "#") {
			continue
		}
		value = strings.TrimSpace(value)
		if strings.IndexAny(value, `"'`) == 0 {
			value, _, _ = strings.Cut(value[1:], value[:1])
		} else {
			value, _, _ = strings.Cut(value, "#")
		}
		values[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return values
}

// rewrite replaces one of a runner's settings with the rights of its folder's owner, who may have chosen where it leads.
func rewrite(path string, text []byte) error {
	u, err := account.Lookup(owner(filepath.Dir(path)))
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	return spawn.OnThread(u, func() error { return atomicfile.Write(resolve(path), mode, text) })
}

// matching lists what matches a pattern in a folder, in order.
func matching(dir, glob string) []string {
	paths, _ := filepath.Glob(filepath.Join(pattern.Quote(dir), glob)) // every pattern is ours, and valid
	return paths
}

// resolve follows the links in as much of a path as exists.
func resolve(path string) string {
	if path == "" || path == "/" {
		return path
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

// is reports whether path is clean, has no link in it, and is of this type.
func is(kind fs.FileMode, path string) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() != kind {
		return false
	}
	return filepath.IsAbs(path) && filepath.Clean(path) == path && resolve(filepath.Dir(path)) == filepath.Dir(path)
}

const regular fs.FileMode = 0

// birth returns when a file was made, which no task can set, or the zero time
// where the filesystem does not say.
func birth(path string) time.Time {
	var x unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &x) != nil || x.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(x.Btime.Sec, int64(x.Btime.Nsec))
}

// calls reports whether a hook is one of scrub's wrappers, or a script that names it.
func calls(hook, wrapper string) bool {
	text, _ := readConfig(hook) // one that is missing calls nothing
	return hook == wrapper || bytes.Contains(text, []byte(wrapper))
}

// changed returns when a file's content or attributes last changed, which no task can set.
func changed(path string) time.Time {
	var stat unix.Stat_t
	_ = unix.Lstat(path, &stat) // one that has gone is as old as can be
	return time.Unix(stat.Ctim.Unix())
}
