package enrolment

import (
	"bytes"
	"encoding/gob"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
)

func TestAFullSearchIsGoodForADayAndForTheSameRights(t *testing.T) {
	e := &Enrolment{Setup: Setup{Site: Site{User: &account.User{Groups: []uint32{1}}, Store: state.At(t.TempDir())}}}
	for name, c := range map[string]struct {
		age    time.Duration
		rights string
		want   bool
	}{
		"fresh":           {time.Hour, e.rights(), true},
		"a day old":       {25 * time.Hour, e.rights(), false},
		"from the future": {-time.Hour, e.rights(), false},
		"another boot":    {time.Hour, strings.Replace(e.rights(), proc.Boot(), "before", 1), false},
	} {
		stored := bytes.NewBufferString(searchMemoHeading)
		err := gob.NewEncoder(stored).Encode(searchMemo{At: time.Now().Add(-c.age), Rights: c.rights})
		if err := errors.Join(err, e.Store.Write(searchMemoName, stored.Bytes())); err != nil {
			t.Fatal(err)
		}
		if _, usable := e.readSearchMemo(); usable != c.want {
			t.Errorf("%s: usable is %v", name, usable)
		}
	}
}
