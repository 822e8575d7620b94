package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// The spools are where the daemons keep jobs. Reading them saves starting a
// program, but the programs make the changes, since they tell the daemon.
var (
	cronSpools = []string{"/var/spool/cron/crontabs", "/var/spool/cron/tabs", "/var/spool/cron", "/etc/crontabs"}
	atSpools   = []string{"/var/spool/cron/atjobs", "/var/spool/at", "/var/spool/atjobs", "/var/spool/atd"}
)

func (s Surface) listCrontab(ctx context.Context, listing *surface.Listing) error {
	var present, hidden bool
	for _, spool := range cronSpools {
		path := spool + "/" + s.User.Name
		_, err := os.Lstat(path)
		guarded := s.Policy != nil && s.RootAmong(path, s.Policy.Guard)
		if err == nil && os.Geteuid() == 0 && s.RootOf(path) != "" && !guarded {
			listing.Items = append(listing.Items, s.RecordedAs("service", "cron")...)
			return nil // it is a file in a root, and is restored as one
		}
		present, hidden = present || err == nil, hidden || errors.Is(err, os.ErrPermission)
	}
	if !present && !hidden {
		return nil
	}
	table, err := s.crontab(ctx, "", "-l")
	// Where the spool is hidden, exit code 1 says that the user has none or may have none.
	if exit, ok := errors.AsType[*exec.ExitError](err); !present && (ok && exit.ExitCode() == 1 || errors.Is(err, exec.ErrNotFound)) {
		return nil
	}
	listing.Items = append(listing.Items, surface.Item{
		ID: "crontab", Name: "crontab of " + s.User.Name, Value: s.Digest(table), Saved: s.Seal(table), Needed: true,
		Detail: fmt.Sprint("lines: ", strings.Count(table, "\n")),
	})
	return err
}

func (s Surface) undoCrontab(ctx context.Context, change surface.Change) error {
	if change.Was != nil {
		table, err := s.Unseal(change.Was)
		if err == nil {
			_, err = s.crontab(ctx, table, "-")
		}
		return err
	}
	var now surface.Listing
	err := s.listCrontab(ctx, &now)
	if err == nil && len(now.Items) > 0 {
		_, err = s.crontab(ctx, "", "-r")
	}
	return err
}

func (s Surface) crontab(ctx context.Context, input string, args ...string) (string, error) {
	if !s.User.IsCaller() {
		args = append([]string{"-u", s.User.Name}, args...)
	}
	output, err := ask.Run(ctx, nil, strings.NewReader(input), "crontab", args...)
	return string(output), err
}

func (s Surface) listAtJobs(ctx context.Context, listing *surface.Listing) error {
	if !slices.ContainsFunc(atSpools, mayHoldJobs) {
		return nil
	}
	if _, err := spawn.Find("atq"); err != nil {
		return nil //nolint:nilerr // without at, a task can queue nothing
	}
	queue, err := ask.Run(ctx, nil, nil, "atq")
	if _, refused := errors.AsType[*exec.ExitError](err); refused && os.Geteuid() != 0 {
		return nil // at.deny bars the user
	}
	for line := range strings.Lines(string(queue)) {
		// A number, a time, a queue and a user.
		if row := strings.Fields(line); len(row) > 3 && proc.Number(row[0]) > 0 && row[len(row)-1] == s.User.Name {
			due := strings.Join(row[1:len(row)-2], " ")
			listing.Items = append(listing.Items, surface.Item{ID: "at " + row[0] + " " + due, Name: "at job " + row[0], Detail: "due " + due})
		}
	}
	return err
}

func mayHoldJobs(spool string) bool {
	files, err := ask.Names(spool)
	return err != nil && !proc.Vanished(err) || slices.ContainsFunc(files, func(name string) bool { return name != ".SEQ" && name != "spool" })
}

func (s Surface) undoAtJob(ctx context.Context, change surface.Change) error {
	var now surface.Listing
	err := s.listAtJobs(ctx, &now)
	if err == nil && slices.ContainsFunc(now.Items, func(item surface.Item) bool { return item.ID == change.Item().ID }) {
		_, err = ask.Run(ctx, nil, nil, "atrm", strings.Fields(change.Item().ID)[1])
	}
	return err
}
