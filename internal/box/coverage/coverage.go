//go:build boxcoverage

// Package coverage sends the counters of a `go build -cover` binary out of its box.
//
// Go takes the folder from GOCOVERDIR, and complains if that is unset. But tests
// clear and compare the environment, and a writable folder would be a root. So
// the box's first process holds the folder open, and only root's runs count.
package coverage

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// folder is below box.Box.Held.
const folder = "/proc/1/fd/5/counters"

var stderr = os.Stderr

// Go looks after this package is initialised, and before main is.
func init() {
	isStage := filepath.Base(os.Args[0]) != "scrub" // which may give up its rights
	if isStage || unix.Access(folder, unix.W_OK) != nil || os.Setenv("GOCOVERDIR", folder) != nil {
		os.Stderr = nil
	}
}

// Started takes back what init changed. An init function of main calls it.
func Started() {
	os.Stderr = stderr
	_ = os.Unsetenv("GOCOVERDIR") // the name is valid
}
