package boxtest

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// raceOptions passes GORACE on, for a scrub that has the race detector.
func raceOptions() []string {
	if options, ok := os.LookupEnv("GORACE"); ok {
		return []string{"GORACE=" + options}
	}
	return nil
}

// coverageFolder opens what `make test-race` has set aside for package coverage,
// or returns nil. It is a mount of its own, so ".." leads nowhere.
func coverageFolder(t testing.TB) *os.File {
	t.Helper()
	path := os.Getenv("SCRUB_TEST_COVERAGE")
	if path == "" || os.Geteuid() != 0 {
		return nil
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	folder := os.NewFile(uintptr(fd), path)
	t.Cleanup(func() { folder.Close() })
	return folder
}
