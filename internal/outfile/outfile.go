// Package outfile writes the files that scrub's caller names, so that a task can neither
// redirect nor inherit them. A path is resolved by handles, at the time of writing. Where a
// task can write, what is there is replaced rather than opened.
package outfile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/atomicfile"
)

// File is a file that is to be written later.
type File struct {
	path      string
	inherited *os.File // if the path names a descriptor

	// What the path led to when it was named.
	folder, entry identity
}

// Name checks that a file could be written. It creates nothing. If the path names a
// descriptor other than a standard stream, no child inherits that from now on.
func Name(path string) (*File, error) {
	if path == "" { // most likely an unset variable
		return nil, errors.New("name a file")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if fd, named := descriptorAt(path); named {
		inherited, err := takeDescriptor(fd, path)
		return &File{path: path, inherited: inherited}, err
	}
	if isCallersPipe(path) {
		pipe, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
		return &File{path: path, inherited: pipe}, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, errors.New("it is a folder")
	}
	folder := filepath.Dir(path)
	if err := unix.Access(folder, unix.W_OK); err != nil && unix.Access(path, unix.W_OK) != nil {
		return nil, fmt.Errorf("cannot write in %s: %w", folder, err)
	}
	return &File{path: path, folder: identityAt(folder), entry: identityAt(path)}, nil
}

// Overwrites reports whether writing one file would replace what was written to the other.
func (f *File) Overwrites(other *File) bool {
	if f.inherited != nil || other.inherited != nil {
		return false
	}
	if info, err := os.Stat(f.path); err == nil {
		return info.Mode().IsRegular() && f.entry == other.entry
	}
	return f.folder == other.folder && filepath.Base(f.path) == filepath.Base(other.path)
}

// Write gives the file its content. A pipe or a device gets as long as Stream.Flush allows.
func (f *File) Write(ctx context.Context, tasks Tasks, kind Kind, content []byte) error {
	err := f.write(ctx, tasks, kind, content)
	if named, ok := errors.AsType[*fs.PathError](err); err == nil || ok && named.Path == f.path {
		return err
	}
	return fmt.Errorf("write %s: %w", f.path, err)
}

func (f *File) write(ctx context.Context, tasks Tasks, kind Kind, content []byte) error {
	if f.inherited != nil {
		return pour(ctx, content, func() (*os.File, error) { return f.inherited, nil })
	}
	p, err := tasks.locate(f.path, followLast)
	if err != nil {
		return err
	}
	defer p.folder.Close()
	private := kind == Evidence && tasks.enrolled()
	switch {
	case p.is(absent):
	case p.is(unix.S_IFDIR):
		return unix.EISDIR
	case p.is(unix.S_IFLNK) && !p.exposed:
		return errors.New("it is a link, and without a baseline nothing says who made it")
	case p.is(unix.S_IFREG) && !p.exposed:
		return p.overwrite(content, private)
	case !p.exposed, f.isOperatorsPipe(tasks, p):
		return pour(ctx, content, func() (*os.File, error) { return p.open(unix.O_CREAT) })
	case f.isInMovedFolder(tasks, p):
		return fmt.Errorf("another's folder has been moved to %s, and has a file of that name", p.folder.Name())
	case f.isPipeAsNamed(p) && !tasks.ownedApart(p.entry.Uid):
		// The caller and its tasks are one user, so only a reader tells whose pipe this is.
		if pipe, err := p.open(unix.O_NONBLOCK); err == nil {
			return pour(ctx, content, func() (*os.File, error) { return pipe, nil })
		}
	}
	err = p.replace(randomDraft(), tasks.rightsFor(kind, p), content)
	if errors.Is(err, unix.EBUSY) && p.is(unix.S_IFREG) { // mounted there, as a container's file may be
		return p.overwrite(content, private)
	}
	return err
}

func (f *File) isPipeAsNamed(p *place) bool {
	return p.is(unix.S_IFIFO) && p.entry.Nlink == 1 && identityOf(&p.entry) == f.entry
}

func (f *File) isOperatorsPipe(tasks Tasks, p *place) bool {
	return f.isPipeAsNamed(p) && !tasks.own(p.entry.Uid)
}

// isInMovedFolder reports whether a task may have renamed a folder into the way, in which it
// could not itself replace anything.
func (f *File) isInMovedFolder(tasks Tasks, p *place) bool {
	var now unix.Stat_t
	err := unix.Fstat(int(p.folder.Fd()), &now)
	return err != nil || identityOf(&now) != f.folder && !tasks.own(now.Uid)
}

// Append adds to a regular file that exists, and has no other name.
func (f *File) Append(ctx context.Context, tasks Tasks, content []byte) error {
	if f.inherited != nil {
		return f.Write(ctx, tasks, Report, content)
	}
	p, err := tasks.locate(f.path, followLast)
	if err != nil {
		return err
	}
	defer p.folder.Close()
	return p.append(content)
}

// WriteMetrics replaces a textfile for Prometheus' node exporter in one step. Anyone may read it.
func WriteMetrics(tasks Tasks, path string, text []byte) error {
	if err := publish(tasks, path, text); err != nil {
		return fault.New("create its folder, or correct [metrics] textfile in the policy", "write metrics to %s: %w", escape.Text(path), err)
	}
	return nil
}

func publish(tasks Tasks, path string, text []byte) error {
	p, err := tasks.locate(path, keepLast)
	if err != nil {
		return err
	}
	defer p.folder.Close()
	draft := p.name + atomicfile.Suffix // crashes leave at most one
	if p.exposed {
		draft = randomDraft()
	}
	return p.replace(draft, rights{mode: fs.FileMode(0o644), uid: unchanged, gid: unchanged}, text)
}

// randomDraft returns a name that no task can have taken.
func randomDraft() string { return ".scrub-" + rand.Text() }
