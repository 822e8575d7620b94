package handover

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// top is what an archive calls the file or folder that it was made from.
const top = "data"

// unpack recreates an archive's top entry as dest. The archive is hostile, and
// so is whatever lies at dest: no link is followed, no existing file is
// written through, and only folders, files and links that stay inside are made.
func unpack(ctx context.Context, r io.Reader, dest string, maxBytes int64) error {
	parent, err := OpenFolder(filepath.Dir(dest), 0o755)
	if err != nil {
		return err
	}
	defer parent.Close()
	archive := tar.NewReader(r)
	for count := 0; ctx.Err() == nil; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		maxBytes -= header.Size
		if maxBytes < 0 || header.Size < 0 || count >= MaxEntries {
			return ErrTooLarge
		}
		parts := strings.Split(strings.TrimSuffix(header.Name, "/"), "/")
		if parts[0] != top || len(parts) > maxDepth || slices.ContainsFunc(parts, dotted) {
			return fmt.Errorf("the name %q leads out of the archive", header.Name)
		}
		parts[0] = filepath.Base(dest)
		if err := place(parent, parts, header, archive); err != nil {
			return fmt.Errorf("unpack %q: %w", header.Name, err)
		}
	}
	return ctx.Err()
}

func dotted(part string) bool { return part == "" || part == "." || part == ".." }

func place(parent *os.File, parts []string, header *tar.Header, content io.Reader) error {
	folders, name := parts[:len(parts)-1], parts[len(parts)-1]
	switch header.Typeflag {
	case tar.TypeDir:
		folders = parts
	case tar.TypeSymlink:
		if !staysInside(len(parts), header.Linkname) {
			return errors.New("the link leads out of the archive")
		}
	case tar.TypeReg:
	default:
		return errors.New("it is no file, folder or link")
	}
	dir, err := descend(int(parent.Fd()), folders, 0o700|uint32(header.Mode)&0o055)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if header.Typeflag == tar.TypeDir {
		return nil
	}
	if err := unix.Unlinkat(dir, name, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	if header.Typeflag == tar.TypeSymlink {
		return unix.Symlinkat(header.Linkname, dir, name)
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o400|uint32(header.Mode)&0o755)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	_, err = io.Copy(f, content)
	stamp := unix.Timespec{Sec: header.ModTime.Unix()}
	return errors.Join(err, f.Close(), unix.UtimesNanoAt(dir, name, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW))
}

// staysInside reports whether a link, whose name has so many parts, points
// within the top folder. ".." may only lead the target: after a name that is
// itself a link, it could climb anywhere.
func staysInside(parts int, target string) bool {
	room, climbing := parts-2, true
	for step := range strings.SplitSeq(target, "/") {
		switch {
		case step == ".." && climbing:
			room--
		case step == "..":
			return false
		case !dotted(step):
			climbing = false
		}
	}
	return room >= 0 && target != "" && !filepath.IsAbs(target)
}

// OpenFolder opens the folder at an absolute path as a handle for the *at
// calls. It makes what is missing, and follows no link on the way.
func OpenFolder(path string, mode uint32) (*os.File, error) {
	root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	fd, err := descend(root, strings.FieldsFunc(path, func(r rune) bool { return r == '/' }), mode)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// descend returns a new handle on the folder that names lead to from dir.
func descend(dir int, names []string, mode uint32) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	at, err := unix.FcntlInt(uintptr(dir), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	for _, name := range names {
		next, err := unix.Openat(at, name, flags, 0)
		if errors.Is(err, unix.ENOENT) {
			if err = unix.Mkdirat(at, name, mode); err == nil || errors.Is(err, unix.EEXIST) {
				next, err = unix.Openat(at, name, flags, 0)
			}
		}
		unix.Close(at)
		if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			return -1, fmt.Errorf("%q is a link or a file, not a folder", name)
		} else if err != nil {
			return -1, err
		}
		at = next
	}
	return at, nil
}
