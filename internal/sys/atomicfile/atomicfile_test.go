package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestAFailedWriteLeavesTheOldFileAndNothingElse(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record")
	if err := Write(path, 0o640, []byte("old")); err != nil {
		t.Fatal(err)
	}
	err := Fill(path, 0o600, func(io.Writer) error { return syscall.ENOSPC })
	entries, _ := os.ReadDir(filepath.Dir(path))
	if text, _ := os.ReadFile(path); !errors.Is(err, syscall.ENOSPC) || string(text) != "old" || len(entries) != 1 {
		t.Error(err, text, entries)
	}
}

func TestNoLinkIsWrittenThrough(t *testing.T) {
	folder := t.TempDir()
	path, victim := folder+"/record", folder+"/victim"
	err := errors.Join(os.WriteFile(victim, []byte("precious"), 0o600), os.Symlink(victim, path), os.Symlink(victim, path+Suffix))
	if err := errors.Join(err, Write(path, 0o640, []byte("new"))); err != nil {
		t.Fatal(err)
	}
	info, _ := os.Lstat(path)
	if text, _ := os.ReadFile(victim); string(text) != "precious" || info.Mode() != 0o640 {
		t.Errorf("the target holds %q, and the file is %v", text, info.Mode())
	}
}

func TestALinkReplacesAFileOrALinkButNoFolder(t *testing.T) {
	folder := t.TempDir()
	path := folder + "/link"
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Symlink("stale", path+Suffix), os.Mkdir(folder+"/folder", 0o700)); err != nil {
		t.Fatal(err)
	}
	for _, target := range []string{"folder", "nowhere"} {
		err := Symlink(target, path)
		if got, _ := os.Readlink(path); err != nil || got != target {
			t.Errorf("the link leads to %q, not %q: %v", got, target, err)
		}
	}
	err := Symlink("link", folder+"/folder")
	if entries, _ := os.ReadDir(folder); err == nil || len(entries) != 2 {
		t.Error(err, entries)
	}
}
