package leakcheck

import (
	"cmp"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/scrub/scrub/internal/sys/sh"
)

const (
	// markerHost cannot resolve, and no helper that is asked uses the network.
	markerHost = "leakcheck.scrub.invalid"

	// bareGit keeps git from its configuration. Each helper is called by name
	// and told which store to use, so the user's own are never involved.
	bareGit = "GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_DIR=/dev/null "

	maxSocketPath = 107
)

func (t *trial) planCredentials(env map[string]string) {
	t.planGitStore()
	if !t.FilesOnly {
		t.planGitCache(env)
		t.planAgent(env)
	}
}

// lacks adds a row that is not applicable if one of the programs is missing.
func (t *trial) lacks(surface string, programs ...string) bool {
	for _, program := range programs {
		if _, installed := tool(program); !installed {
			t.newMarker(surface).skipped = program + " is not installed"
			return true
		}
	}
	return false
}

func gitHelper(helper, action, fields string) string {
	git, _ := tool("git")
	return fmt.Sprintf(`printf 'protocol=https\nhost=%s\n%s\n' | %s%s credential-%s %s%s`, markerHost, fields, bareGit, git, helper, action, detached)
}

// planGitStore uses git's default file, or one beside it if that is in use.
func (t *trial) planGitStore() {
	const surface = "git credential store"
	if t.lacks(surface, "git") {
		return
	}
	m := t.planLine(surface, "https://scrub:%s@"+markerHost,
		spot{base: t.user.Home, path: ".git-credentials", fresh: true},
		spot{base: t.user.Home, path: ".git-credentials." + t.out.name()})
	m.ask = fmt.Sprintf("[ -f %s ] && %s", sh.QuoteOnOneLine(m.file), gitHelper("store --file "+sh.QuoteOnOneLine(m.file), "get", ""))
}

// planGitCache starts a daemon on git's default socket, where a cleanup's
// `git credential-cache exit` finds it, or elsewhere if that one is in use.
func (t *trial) planGitCache(env map[string]string) {
	const surface = "git credential cache"
	if t.lacks(surface, "git") {
		return
	}
	home := t.user.Home
	usual := spot{base: cmp.Or(env["XDG_CACHE_HOME"], home), path: "git/credential/socket", fresh: true}
	if usual.base == home {
		usual.path = ".cache/" + usual.path
	}
	if exists(home + "/.git-credential-cache") {
		usual.base, usual.path = home, ".git-credential-cache/socket"
	}
	spots := append([]spot{usual}, t.socketSpots(env, t.out.name()+".git/socket")...)
	m := t.newMarker(surface)
	if socket, ok := t.chooseSocket(m, spots); ok {
		helper := "cache --timeout 86400 --socket " + socket
		m.plant = gitHelper(helper, "store", `username=scrub\npassword=`+m.value+`\n`)
		m.ask = fmt.Sprintf("[ -S %s ] && %s", socket, gitHelper(helper, "get", ""))
	}
}

// planAgent starts an agent of its own, and gives it a key made for this run.
func (t *trial) planAgent(env map[string]string) {
	const surface = "ssh-agent"
	if t.lacks(surface, "ssh-agent", "ssh-add") {
		return
	}
	m := t.newMarker(surface)
	spots := slices.DeleteFunc(t.socketSpots(env, t.out.name()+".agent"), func(s spot) bool {
		return len(s.base)+1+len(s.path) > maxSocketPath
	})
	socket, ok := t.chooseSocket(m, spots)
	if !ok {
		return
	}
	key, err := newKey(m.value)
	if err != nil {
		m.trouble = err.Error()
		return
	}
	agent, _ := tool("ssh-agent")
	add, _ := tool("ssh-add")
	add = "SSH_AUTH_SOCK=" + socket + " " + add
	m.plant = fmt.Sprintf(`scrub_agent=$(%s -s -a %s%s) && scrub_agent=${scrub_agent##*SSH_AGENT_PID=} && `+
		`scrub_agent=${scrub_agent%%%%;*} && printf '%s %%s\n' "$scrub_agent" && printf %%s %s | %s -`,
		agent, socket, detached, agentLabel, sh.QuoteOnOneLine(key), add)
	m.ask = fmt.Sprintf("[ -S %s ] && %s -l", socket, add)
}

func newKey(comment string) (string, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	block, err := ssh.MarshalPrivateKey(key, comment)
	if err != nil {
		return "", err
	}
	return string(pem.EncodeToMemory(block)), nil
}

func (t *trial) socketSpots(env map[string]string, name string) (spots []spot) {
	for _, folder := range slices.Concat(t.tempFolders(env), []string{t.user.Home, t.Workspace}) {
		spots = append(spots, spot{base: folder, path: name, fresh: true})
	}
	return spots
}

// chooseSocket returns the quoted path for a daemon's socket.
func (t *trial) chooseSocket(m *marker, spots []spot) (string, bool) {
	e, ok := t.choose(m, spots)
	if ok {
		t.out.Sockets = append(t.out.Sockets, e.Path)
	}
	return sh.QuoteOnOneLine(e.Path), ok
}
