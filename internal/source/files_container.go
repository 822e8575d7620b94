package source

import (
	"cmp"
	"slices"

	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/sys/tree"
)

// traced reports whether anything is known of containers that have run.
func (f *sharedEntries) traced() bool {
	return f.subject.Daemon.Traces != nil && f.subject.Daemon.Traces.Any()
}

// byContainers judges whether the task's containers made an entry.
func (f *sharedEntries) byContainers(path string, entry tree.Stat) ruling {
	if !f.traced() {
		return ruling{}
	}
	born := tree.Birth(path)
	by := f.subject.Daemon.Author(path, cmp.Or(born, entry.Ctime), tree.Birth)
	if by.Evidence == container.NoEvidence {
		return ruling{}
	}
	if why := f.usedBy(path, entry); why != "" {
		return ruling{used: true, why: why}
	}
	during := "it appeared while container " + by.Container
	switch {
	case by.Evidence == container.Contested:
		return ruling{why: during + " ran, which is not this task's to remove"}
	case entry.UID != 0 && !by.Dedicated && !slices.Contains(by.Users, entry.UID) && f.hasAccount(entry.UID):
		return ruling{why: during + " ran, but belongs to another account"}
	case by.Evidence == container.Possible:
		return ruling{doubted: true, why: during + " may have had the folder mounted, and nothing says whether it had"}
	case born == 0:
		return ruling{doubted: true, why: "it changed while container " + by.Container + " had the folder mounted, and its filesystem does not say when it was made"}
	case entry.IsDir(): // its ctime is that of its entries, which are judged themselves
	case f.subject.Daemon.Author(path, entry.Ctime, tree.Birth).Evidence != container.Mounted:
		open := entry.Mode&0o002 != 0 // so the task may be who changed it
		return ruling{doubted: open, why: during + " had the folder mounted, but has been changed since"}
	}
	return ruling{tasks: true}
}
