package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

// message is the envelope of one in a queue.
type message struct {
	id, sender string
	recipients []string
	queued     time.Time // zero if nothing is trying to deliver it now
}

// mailServer is a sort of queue. Both functions need root.
type mailServer struct {
	program, spool string
	list           func(context.Context) ([]message, error)
	remove         func(ctx context.Context, id string) error
}

const dmaSpool = "/var/spool/dma"

func installedMailServer() (server mailServer, found bool) {
	for _, server := range []mailServer{
		{"postqueue", "/var/spool/postfix/maildrop", listPostfix, removeWith("postsuper", "-d")},
		{"exim4", "/var/spool/exim4", listExim("exim4"), removeWith("exim4", "-Mrm")},
		{"exim", "/var/spool/exim", listExim("exim"), removeWith("exim", "-Mrm")},
		{"dma", dmaSpool, listDMA, removeDMA},
	} {
		if _, err := spawn.Find(server.program); err == nil && ask.Exists(server.spool) {
			return server, true
		}
	}
	return mailServer{}, false
}

func removeWith(program, option string) func(context.Context, string) error {
	return func(ctx context.Context, id string) error {
		_, err := ask.Run(ctx, nil, nil, program, option, id)
		return err
	}
}

func listPostfix(ctx context.Context) (queue []message, err error) {
	if !ask.Exists("/etc/postfix/main.cf") { // Debian's "No configuration": nothing can be sent
		return nil, nil
	}
	text, err := ask.Run(ctx, nil, nil, "postqueue", "-j")
	for in := json.NewDecoder(bytes.NewReader(text)); err == nil && in.More(); {
		var row struct {
			ID         string `json:"queue_id"`
			Queue      string `json:"queue_name"`
			Arrival    int64  `json:"arrival_time"`
			Sender     string
			Recipients []struct{ Address string }
		}
		err = in.Decode(&row)
		m := message{id: row.ID, sender: row.Sender}
		for _, recipient := range row.Recipients {
			m.recipients = append(m.recipients, recipient.Address)
		}
		if row.Queue != "deferred" && row.Queue != "hold" {
			m.queued = time.Unix(row.Arrival, 0)
		}
		queue = append(queue, m)
	}
	return queue, err
}

// listExim reads, for each message, "AGE SIZE ID <SENDER>", a line for each recipient, and an empty one.
func listExim(program string) func(context.Context) ([]message, error) {
	return func(ctx context.Context) (queue []message, err error) {
		text, err := ask.Run(ctx, nil, nil, program, "-bpu")
		for entry := range strings.SplitSeq(string(text), "\n\n") {
			head, rest, _ := strings.Cut(entry, "\n")
			fields := strings.Fields(head)
			if len(fields) < 4 || !strings.HasPrefix(fields[3], "<") {
				continue
			}
			m := message{id: fields[2], sender: strings.Trim(fields[3], "<>"), recipients: strings.Fields(rest)}
			if fields[0] == "0m" {
				m.queued = time.Now()
			}
			queue = append(queue, m)
		}
		return queue, err
	}
}

// listDMA reads the envelopes, QID, each of which has its text in MID. dma delivers from a
// process of the sender's, which has ended with the task.
func listDMA(context.Context) (queue []message, err error) {
	for _, path := range ask.Glob(dmaSpool + "/Q*") {
		m := message{id: filepath.Base(path)[1:]}
		for line := range strings.Lines(tree.Head(path, 4096)) {
			switch key, value, _ := strings.Cut(line, ":"); key {
			case "Sender":
				m.sender = strings.TrimSpace(value)
			case "Recipient":
				m.recipients = append(m.recipients, strings.TrimSpace(value))
			}
		}
		queue = append(queue, m)
	}
	return queue, nil
}

func removeDMA(_ context.Context, id string) (err error) {
	for _, path := range []string{dmaSpool + "/M" + id, dmaSpool + "/Q" + id} {
		if failure := unix.Unlink(path); failure != nil && !proc.Vanished(failure) {
			err = errors.Join(err, &os.PathError{Op: "remove", Path: path, Err: failure})
		}
	}
	return err
}
