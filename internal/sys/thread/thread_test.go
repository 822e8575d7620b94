package thread_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/thread"
)

func TestNoThreadIsUsedAgainAndTheFirstNever(t *testing.T) {
	const mark = 12345 // a timer slack that no thread has by itself
	for range 2000 {
		err := thread.Spend(func() error {
			slack, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
			if err != nil {
				return err
			}
			if first := unix.Gettid() == unix.Getpid(); first || slack == mark {
				t.Errorf("work ran on a thread with slack %d; the first: %v", slack, first)
			}
			return unix.Prctl(unix.PR_SET_TIMERSLACK, mark, 0, 0, 0)
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
