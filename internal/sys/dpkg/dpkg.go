// Package dpkg reads Debian's database of packages. On any other system that is empty.
package dpkg

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/tree"
)

// Where the database lies.
const (
	Folder     = "/var/lib/dpkg"
	StatusFile = Folder + "/status"
	InfoFolder = Folder + "/info"
)

// MaxFile bounds what is read of any of its files, which a task may have written.
const MaxFile = 64 << 20

// Package is one entry of the status file.
type Package struct {
	Name, Arch, Version string
	Present             bool     // it has files other than settings
	Installed           bool     // and configured
	Depends             []string // names, with every alternative
	Conffiles           []string
	Stanza              string // the whole entry, without the empty line after it
}

// ID tells apart the packages of one name.
func (p Package) ID() string { return p.Name + ":" + p.Arch }

// Status returns the packages as they are now.
func Status() []Package { return Parse(tree.Head(StatusFile, MaxFile)) }

// Parse reads the text of a status file.
func Parse(status string) (all []Package) {
	for stanza := range strings.SplitSeq(status, "\n\n") {
		p, field := Package{Stanza: strings.Trim(stanza, "\n")}, ""
		for line := range strings.Lines(p.Stanza) {
			value := line
			if line[0] != ' ' {
				field, value, _ = strings.Cut(line, ":")
			}
			p.set(field, strings.TrimSpace(value))
		}
		if p.Name != "" {
			all = append(all, p)
		}
	}
	return all
}

func (p *Package) set(field, value string) {
	switch field {
	case "Package":
		p.Name = value
	case "Architecture":
		p.Arch = value
	case "Version":
		p.Version = value
	case "Status":
		p.Installed = strings.HasSuffix(value, " installed")
		p.Present = !strings.HasSuffix(value, " not-installed") && !strings.HasSuffix(value, " config-files")
	case "Depends", "Pre-Depends":
		p.Depends = append(p.Depends, namesIn(value)...)
	case "Conffiles":
		if name, _, ok := strings.Cut(value, " "); ok {
			p.Conffiles = append(p.Conffiles, name)
		}
	}
}

// namesIn returns those of a list such as "a:amd64 (1, 2), b | c (>= 3)".
func namesIn(list string) (names []string) {
	inBrackets := false
	for _, word := range strings.Fields(strings.NewReplacer(",", " ", "|", " ", "(", " ( ", ")", " ) ").Replace(list)) {
		switch name, _, _ := strings.Cut(word, ":"); {
		case word == "(" || word == ")":
			inBrackets = word == "("
		case !inBrackets:
			names = append(names, name)
		}
	}
	return names
}

// List returns the path of the file that lists the package's own.
func (p Package) List() string {
	qualified := filepath.Join(InfoFolder, p.ID()+".list")
	if _, err := os.Lstat(qualified); err == nil {
		return qualified
	}
	return filepath.Join(InfoFolder, p.Name+".list")
}

// InfoOwner returns the name of the package that a path in InfoFolder is about, or "".
func InfoOwner(path string) string {
	if filepath.Dir(path) != InfoFolder {
		return ""
	}
	name, _, _ := strings.Cut(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), ":")
	return name
}

// Paths returns those in the text of a package's list. A list may say /bin where that is a link
// to /usr/bin, so they come under both names.
func Paths(list string) (paths []string) {
	for line := range strings.Lines(list) {
		path := strings.TrimSuffix(line, "\n")
		paths = append(paths, path)
		if top, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/"); top == "bin" || top == "sbin" || strings.HasPrefix(top, "lib") {
			paths = append(paths, "/usr"+path)
		}
	}
	return paths
}

// Await returns once neither dpkg nor a program such as apt is at work, or when ctx ends.
func Await(ctx context.Context) {
	for locked(Folder+"/lock-frontend") || locked(Folder+"/lock") {
		select {
		case <-ctx.Done():
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func locked(path string) bool {
	f, err := tree.OpenFile(path)
	if err != nil {
		return false
	}
	defer f.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
