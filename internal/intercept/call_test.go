package intercept

import (
	"os"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Only kernels before 6.9 take this way.
func TestAThreadLeadsToItsProcess(t *testing.T) {
	var locked, done sync.WaitGroup
	locked.Add(3)
	for range 3 { // at most one of them is the first thread
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
			if got := processOf(unix.Gettid()); got != os.Getpid() {
				t.Errorf("thread %d is of %d, not %d", unix.Gettid(), os.Getpid(), got)
			}
		})
	}
	done.Wait()
}
