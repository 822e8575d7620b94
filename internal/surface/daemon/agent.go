package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/proc"
)

// KeyPrefix starts the id of each key that an ssh-agent holds.
const KeyPrefix = "ssh "

// listIdentities lists the keys in spared ssh-agents. They are items, rather
// than a job for Flush, so that the keys which an agent had at the baseline stay.
func (s Surface) listIdentities(ctx context.Context, listing *surface.Listing) error {
	seen := map[string]bool{}
	return s.eachAgent(ctx, func(p process.Resident, holder agent.Agent, keys []*agent.Key) error {
		// A locked agent lists nothing, and refuses to remove that nothing.
		if len(keys) == 0 && holder.RemoveAll() != nil {
			return fmt.Errorf("%s is locked", p.Label())
		}
		for _, key := range keys {
			if fingerprint := ssh.FingerprintSHA256(key); !seen[fingerprint] {
				seen[fingerprint] = true
				listing.Items = append(listing.Items, surface.Item{ID: KeyPrefix + fingerprint, Name: "ssh-agent key " + fingerprint, Detail: "held by " + p.Label()})
			}
		}
		return nil
	})
}

func (s Surface) undoIdentity(ctx context.Context, change surface.Change) error {
	return s.eachAgent(ctx, func(_ process.Resident, holder agent.Agent, keys []*agent.Key) error {
		for _, key := range keys {
			if "ssh "+ssh.FingerprintSHA256(key) == change.Item().ID {
				return holder.Remove(key)
			}
		}
		return nil
	})
}

func (s Surface) eachAgent(ctx context.Context, visit func(process.Resident, agent.Agent, []*agent.Key) error) error {
	staying, err := s.roster.Staying(ctx)
	for _, p := range staying {
		if p.Name == "ssh-agent" && p.Alive() {
			err = errors.Join(err, s.visitAgent(ctx, p, visit))
		}
	}
	return err
}

func (s Surface) visitAgent(ctx context.Context, p process.Resident, visit func(process.Resident, agent.Agent, []*agent.Key) error) error {
	paths, certain := agentSockets(p.Info)
	reached := false
	for _, path := range paths {
		conn, peer, err := ask.Converse(ctx, s.User, path)
		if err != nil {
			continue
		}
		// An agent listens and then forks. A socket whose maker lives on as another
		// program is sshd's, and leads to the keys on somebody's own computer.
		maker, gone := process.Inspect(int(peer.Pid))
		madeByAgent := proc.Vanished(gone) || gone == nil && maker.Name == "ssh-agent"
		if certain || peer.Pid != 0 && peer.Uid == p.Real && madeByAgent {
			holder := agent.NewClient(conn)
			var keys []*agent.Key
			keys, err = holder.List()
			if err == nil {
				reached, err = true, visit(p, holder, keys)
			}
		}
		if err = errors.Join(err, conn.Close()); err != nil {
			return err
		}
	}
	if !reached {
		return fmt.Errorf("%s is spared, but its socket was not found", p.Label())
	}
	return nil
}

// agentSockets returns where an agent listens. It hides its descriptors from
// all but root, so other callers get the places where agents usually do.
func agentSockets(p *process.Info) (paths []string, certain bool) {
	open, args := slices.Collect(maps.Values(p.Descriptors())), process.Arguments(p.PID)
	if i := slices.Index(args, "-a"); len(open) == 0 && i >= 0 && i+1 < len(args) {
		return args[i+1 : i+2], false
	}
	table, _ := proc.ReadFile(proc.Path(p.PID, "net/unix")) // the caller reports that none was found
	for line := range strings.Lines(string(table)) {
		const listening = "00010000"
		if row := strings.Fields(line); len(row) == 8 && row[3] == listening {
			if slices.Contains(open, "socket:["+row[6]+"]") || len(open) == 0 && pattern.Text("*/{ssh-*/agent.*,.ssh/agent/*.agent.*,openssh_agent}", row[7]) {
				paths = append(paths, row[7])
			}
		}
	}
	return paths, len(open) > 0
}
