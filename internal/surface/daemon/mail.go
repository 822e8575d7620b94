package daemon

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	mailPrefix = "mail "
	// sendTime is how long after it was queued a message may still be on its way.
	sendTime = 10 * time.Second
)

// listMail lists what would reach the user's mailbox during a later task: queued mail to the
// user, and mail from the user, which comes back if it cannot be delivered.
func (s Surface) listMail(ctx context.Context, listing *surface.Listing) error {
	listing.Looked = listing.Looked.With(aspect.MailQueue)
	if _, err := spawn.Find("sendmail"); err != nil {
		return nil //nolint:nilerr // there is no mail server
	}
	server, known := installedMailServer()
	if !known || os.Geteuid() != 0 || s.User.UID == 0 {
		why := "mail that one task has sent may be delivered during the next; scrub empties the queues of dma, Exim and Postfix, if it is root and tasks are not"
		listing.Survivors = append(listing.Survivors, surface.Note{Name: "the mail queue", Why: why})
		return nil
	}
	queue, err := server.list(ctx)
	isUsers := s.addressesOfUser()
	for _, m := range queue {
		if !isUsers(m.sender) && !slices.ContainsFunc(m.recipients, isUsers) {
			continue
		}
		item := surface.Item{ID: mailPrefix + m.id, Name: "queued mail " + m.id, Detail: "could reach the mailbox during a later task"}
		switch item.Spared = s.KeptFile("/var/mail/" + s.User.Name); {
		case item.Spared != "":
		case !s.LookedAt(aspect.MailQueue):
			item.Spared = surface.NotLookedAt
		case !isUsers(m.sender) && slices.ContainsFunc(m.recipients, func(address string) bool { return !isUsers(address) }):
			item.Spared = "it is not the task user's, and others wait for it too"
		}
		listing.Items = append(listing.Items, item)
	}
	return err
}

// addressesOfUser returns a test for the addresses of the user's mailbox on this machine.
func (s Surface) addressesOfUser() func(address string) bool {
	host, _ := os.Hostname()
	host = strings.ToLower(host)
	mailName := strings.ToLower(strings.TrimSpace(tree.Head("/etc/mailname", 256)))
	return func(address string) bool {
		local, domain, _ := strings.Cut(strings.ToLower(address), "@")
		local, _, _ = strings.Cut(local, "+")
		first, _, _ := strings.Cut(domain, ".")
		return local == strings.ToLower(s.User.Name) && (domain == mailName || domain == host || slices.Contains([]string{"", "localhost", host}, first))
	}
}

// undoMail first gives a message that was sent just now the time to leave.
func (s Surface) undoMail(ctx context.Context, change surface.Change) error {
	server, known := installedMailServer()
	id := strings.TrimPrefix(change.Item().ID, mailPrefix)
	for deadline := time.Now().Add(sendTime); known; time.Sleep(200 * time.Millisecond) {
		queue, err := server.list(ctx)
		i := slices.IndexFunc(queue, func(m message) bool { return m.id == id })
		if err != nil || i < 0 {
			return err
		}
		if time.Since(queue[i].queued) > sendTime || time.Now().After(deadline) {
			return server.remove(ctx, id)
		}
	}
	return nil
}
