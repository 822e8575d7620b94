package box

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	systemFolders = strings.Fields("usr bin sbin lib lib32 lib64 nix")
	hostSettings  = strings.Fields(`alternatives bash.bashrc bashrc debian_version inputrc ld.so.cache ld.so.conf
		ld.so.conf.d login.defs os-release pam.d profile protocols security services shells terminfo zsh`)

	runtimeFolder = fmt.Sprint("/run/user/", UserID)
	userFolders   = []string{Home, Workspace, runtimeFolder}
	tempFolders   = []string{"/tmp", "/var/tmp", "/run/lock"}
)

var ownFiles = map[string]string{
	"/etc/passwd": fmt.Sprintf("root:x:0:0::/root:/bin/bash\nrunner:x:%d:%[1]d::%s:/bin/bash\n"+
		"other:x:%[3]d:%[3]d::/nonexistent:/usr/sbin/nologin\n", UserID, Home, UserID+1),
	"/etc/group":         fmt.Sprintf("root:x:0:\nrunner:x:%d:\nother:x:%d:\n", UserID, UserID+1),
	"/etc/hosts":         "127.0.0.1 localhost " + hostname + "\n::1 localhost\n",
	"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
	"/etc/" + hostname:   "",
	Home + "/.profile":   "[ -n \"$BASH_VERSION\" ] && . ~/.bashrc\nPATH=$HOME/.local/bin:$PATH\n",
	Home + "/.bashrc":    "HISTSIZE=1000\n",
}

// layFiles writes the box's root, and its programs under o.Dir.
func layFiles(o order, root string, firstID int) error {
	bin := o.Dir + "/bin"
	var errs []error
	try := func(err error) { errs = append(errs, err) }
	folder := func(path string, mode fs.FileMode) { try(os.MkdirAll(path, 0o755)); try(os.Chmod(path, mode)) }

	for _, name := range append(strings.Fields("/ /etc /root /home /opt /proc /dev /run /run/mount /run/user /var /var/lib /var/log"), userFolders...) {
		folder(root+name, 0o755)
	}
	for _, name := range tempFolders {
		folder(root+name, 0o777|fs.ModeSticky)
	}
	for name := range o.Lend {
		folder(root+name, 0o755)
	}
	for _, name := range systemFolders {
		if target, err := os.Readlink("/" + name); err == nil {
			try(os.Symlink(target, root+"/"+name))
		} else if errors.Is(err, unix.EINVAL) {
			folder(root+"/"+name, 0o755)
		}
	}
	for _, name := range hostSettings {
		try(copySettings("/etc/"+name, root))
	}
	for name, text := range ownFiles {
		try(writeFile(root+name, []byte(text), 0o644))
	}
	if !o.SingleID {
		try(chownTree(root, firstID))
		for _, name := range userFolders {
			try(chownTree(root+name, firstID+UserID))
		}
	}
	folder(bin, 0o755)
	folder(o.Dir+"/disk", 0o755)
	for name, text := range o.Scripts {
		try(writeFile(filepath.Join(bin, name), []byte(text), 0o755))
	}
	for name, source := range o.Programs {
		try(lendProgram(source, filepath.Join(bin, name)))
	}
	return errors.Join(errs...)
}

// mountable reports whether the users of a box can run a program as it stands on the host.
func mountable(program string) bool {
	info, err := os.Stat(program)
	return err == nil && filepath.IsAbs(program) && info.Mode()&^0o020 == 0o755
}

// lendProgram leaves a place for the program to be mounted on, or else a copy of it.
func lendProgram(source, target string) error {
	if mountable(source) {
		return writeFile(target, nil, 0o755)
	}
	data, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	return writeFile(target, data, 0o755)
}

// copySettings copies what exists of path, and anyone may read, into root.
func copySettings(path, root string) error {
	return filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // hosts differ in which settings they have
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return errors.Join(os.Mkdir(root+path, 0o755), os.Chmod(root+path, 0o755))
		case entry.Type() == fs.ModeSymlink:
			target, err := os.Readlink(path)
			if strings.Contains(target, "/man/") { // most of /etc/alternatives
				return nil
			}
			return errors.Join(err, os.Symlink(target, root+path))
		case info.Mode().IsRegular() && info.Mode()&0o004 != 0:
			data, err := os.ReadFile(path)
			return errors.Join(err, writeFile(root+path, data, info.Mode()))
		}
		return nil
	})
}

// writeFile gives the file its mode whatever the umask.
func writeFile(path string, data []byte, mode fs.FileMode) error {
	return errors.Join(os.WriteFile(path, data, mode), os.Chmod(path, mode))
}

func chownTree(path string, id int) error {
	return filepath.WalkDir(path, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, id, id))
	})
}

// clearFlags lifts chattr's protection, where a test as the real root left it.
func clearFlags(path string) {
	const immutableOrAppend = 0x10 | 0x20
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil && flags&immutableOrAppend != 0 {
		_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags&^immutableOrAppend)) // the removal reports it
	}
}
