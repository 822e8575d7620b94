// Package thread is for work that changes its thread beyond repair: its ids, keyrings or namespaces.
package thread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Spend runs work on a thread that ends with it. That is never the process's first, which Go
// parks instead of ending: /proc/self would go on showing its mounts, and its keyring would go
// on counting against another user's quota.
func Spend(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread()
			done <- Spend(work)
			return
		}
		done <- work()
	}()
	return <-done
}
