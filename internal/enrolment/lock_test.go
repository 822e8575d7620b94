package enrolment

import (
	"context"
	"errors"
	"io/fs"
	"testing"

	"github.com/scrub/scrub/internal/state"
)

var errGaveUp = errors.New("the caller gave up")

// contest is one caller of Lock, and another scrub on the same folder.
type contest struct {
	rival  *state.Dir
	giveUp context.CancelCauseFunc
	asked  int
}

func TestLock(t *testing.T) {
	for name, c := range map[string]struct {
		taken bool
		wait  func(*contest) Wait
		want  error
		asked int
	}{
		"free":  {false, func(*contest) Wait { return Wait{} }, nil, 0},
		"taken": {true, func(*contest) Wait { return Wait{} }, state.ErrBusy, 0},
		"let go while it waits": {true, func(k *contest) Wait {
			return Wait{Patient: k.ask(func() bool {
				if k.asked == 3 {
					k.rival.Unlock()
				}
				return true
			})}
		}, nil, 3},
		"out of patience": {true, func(k *contest) Wait {
			return Wait{Patient: k.ask(func() bool { return k.asked < 3 })}
		}, state.ErrBusy, 3},
		"cancelled while it waits": {true, func(k *contest) Wait {
			k.giveUp(errGaveUp)
			return Wait{Patient: Always}
		}, errGaveUp, 0},
		"ready in the end, and asked again with the lock": {false, func(k *contest) Wait {
			return Wait{Ready: k.ask(func() bool { return k.asked >= 3 })}
		}, nil, 4},
		"no longer ready once it has the lock": {false, func(k *contest) Wait {
			return Wait{Ready: k.ask(func() bool { return k.asked != 2 })}
		}, nil, 4},
		"cancelled as it gives the lock back": {false, func(k *contest) Wait {
			k.giveUp(errGaveUp)
			return Wait{Ready: k.ask(func() bool { return k.asked == 1 })}
		}, errGaveUp, 2},
		"not refused before it is ready": {true, func(k *contest) Wait {
			return Wait{Ready: k.ask(func() bool { return k.asked >= 3 })}
		}, state.ErrBusy, 3},
	} {
		t.Run(name, func(t *testing.T) {
			site := Site{Store: state.At(t.TempDir())}
			defer site.Store.Unlock()
			ctx, giveUp := context.WithCancelCause(t.Context())
			defer giveUp(nil)
			k := &contest{rival: state.At(site.StateDir()), giveUp: giveUp}
			defer k.rival.Unlock()
			if c.taken {
				if err := k.rival.Lock(); err != nil {
					t.Fatal(err)
				}
			}
			err := site.Lock(ctx, c.wait(k))
			if !errors.Is(err, c.want) || k.asked != c.asked {
				t.Errorf("%v after %d questions, want %v after %d", err, k.asked, c.want, c.asked)
			}
			k.rival.Unlock()
			shutOut := errors.Is(k.rival.Lock(), state.ErrBusy)
			if holds := c.want == nil; shutOut != holds || (site.MayChange() == nil) != holds {
				t.Errorf("another is shut out: %v; a change: %v", shutOut, site.MayChange())
			}
		})
	}
}

// ask counts the calls of a question.
func (k *contest) ask(question func() bool) func() bool {
	return func() bool {
		k.asked++
		return question()
	}
}

func TestLockDoesNotWaitForAFolderThatIsMissing(t *testing.T) {
	site := Site{Store: state.At(t.TempDir() + "/missing")}
	if err := site.Lock(t.Context(), Wait{Patient: Always}); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
}
