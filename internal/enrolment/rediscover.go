package enrolment

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	// SearchInterval is how long a full search for writable places is good for.
	SearchInterval = 24 * time.Hour
	// searchBudget is how many files outside the roots every search looks at.
	searchBudget = 20_000

	searchMemoName    = "search.memo"
	searchMemoHeading = "scrub search 1\n"
)

// searchMemo is what a full search leaves for those after it. It is stored as its
// heading and a gob, and is only a saving.
type searchMemo struct {
	At       time.Time
	Rights   string // what it was true for; see rights
	Sudo     bool
	Listings map[string]tree.Listing
	Branches []string
}

// Beyond is what tasks can reach beyond the roots.
type Beyond struct {
	*discover.Places
	// In these large folders a file was not looked at unless its folder had changed.
	// One that was made writable after the last full search, at Searched, is missed.
	Hurried  []string
	Searched time.Time
}

// Rediscover is Discover for each scrub. It looks at every mount and folder, but at
// every file only if full is set, once in a boot, once in SearchInterval, and when
// the user's rights have changed.
func (e *Enrolment) Rediscover(ctx context.Context, full bool) (*Beyond, error) {
	beyond, err := e.searchAgain(ctx, full)
	if err == nil {
		beyond.Gaps = e.OpenGaps(beyond.Gaps, e.Baseline.Privileges)
	}
	return beyond, err
}

func (e *Enrolment) searchAgain(ctx context.Context, full bool) (*Beyond, error) {
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	memo, usable := e.readSearchMemo()
	if forgeable := e.Options.Expect != "" && !e.Trusted(); full || forgeable || !usable {
		return e.searchInFull(ctx, now)
	}
	places, err := e.search(ctx, now, &tree.Listings{Known: memo.Listings}, nil)
	if err != nil {
		return nil, err
	}
	return &Beyond{withSudo(places, memo.Sudo), memo.Branches, memo.At}, nil
}

func (e *Enrolment) searchInFull(ctx context.Context, now *scope.Scope) (*Beyond, error) {
	memo, listings := searchMemo{At: time.Now(), Rights: e.rights()}, &tree.Listings{}
	places, err := e.search(ctx, now, listings, nil)
	if err != nil {
		return nil, err
	}
	memo.Sudo = e.hasSudo(ctx)
	memo.Listings, memo.Branches = listings.Learned(searchBudget)
	if e.Store.Locked() && ctx.Err() == nil {
		stored := bytes.NewBufferString(searchMemoHeading)
		if gob.NewEncoder(stored).Encode(memo) == nil {
			_ = atomicfile.WriteNoSync(e.Store.Path(searchMemoName), state.FileMode, stored.Bytes()) // the next search is a full one too
		}
	}
	return &Beyond{Places: withSudo(places, memo.Sudo), Searched: memo.At}, ctx.Err()
}

func (e *Enrolment) readSearchMemo() (memo searchMemo, usable bool) {
	stored, _ := e.Store.Read(searchMemoName) // there may be none
	body, known := bytes.CutPrefix(stored, []byte(searchMemoHeading))
	if !known || gob.NewDecoder(bytes.NewReader(body)).Decode(&memo) != nil {
		return memo, false
	}
	if memo.Listings == nil {
		memo.Listings = map[string]tree.Listing{}
	}
	age := time.Since(memo.At)
	return memo, age >= 0 && age < SearchInterval && memo.Rights == e.rights()
}

// rights changes with the boot, the user's ids and groups, and sudo's rules.
func (s Site) rights() string {
	text := fmt.Sprintln(proc.Boot(), s.User.UID, s.User.Groups, s.User.SubUIDs)
	program, _ := spawn.Find("sudo") // without it there are no rights
	paths := []string{program, "/etc/sudoers", "/etc/sudoers.d", "/etc/sudoers-rs", "/etc/nsswitch.conf"}
	for _, name := range liveLinks.entries("/etc/sudoers.d") {
		paths = append(paths, "/etc/sudoers.d/"+name)
	}
	for _, path := range paths {
		var stat unix.Stat_t
		_ = unix.Stat(path, &stat) // a missing file has a stamp of zero
		text += fmt.Sprintln(stat.Ino, stat.Ctim, stat.Size)
	}
	return text
}
