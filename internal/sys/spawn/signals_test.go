package spawn

import (
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestASignalSentBeforeAFlushIsThereAfterIt(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	signals, release := CatchSignals()
	defer release()
	for round := range 500 {
		if err := unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGUSR1); err != nil {
			t.Fatal(err)
		}
		flushSignals()
		if len(signals) != 1 {
			t.Fatalf("round %d: %d signals are waiting, want 1", round, len(signals))
		}
		<-signals
	}
}
