package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

// The versions of Landlock that first restricted each thing.
const (
	abiRename      = 2
	abiTruncate    = 3
	abiTCP         = 4
	abiScopes      = 6
	abiSocketPaths = 9
	abiUDP         = 10
)

// dnsPort, when listed, opens UDP as well: names could not be resolved otherwise.
const dnsPort = 53

// landlockABI counts a kernel as one without scopes if they have a known flaw there, or are missing
// although its version promises them.
func landlockABI() int {
	const signalScopeMended = 1 << 1
	abi, err := ll.LandlockGetABIVersion()
	if err != nil {
		return 0
	}
	if abi < abiScopes {
		return abi
	}
	errata, unknown := ll.LandlockGetErrata()
	ruleset, err := ll.LandlockCreateRuleset(&ll.RulesetAttr{Scoped: ll.ScopeAbstractUnixSocket | ll.ScopeSignal}, 0)
	if err == nil {
		unix.Close(ruleset)
	}
	if unknown != nil || errata&signalScopeMended == 0 || errors.Is(err, unix.EINVAL) {
		return abiScopes - 1
	}
	return abi
}

func checkLandlock(abi int, limits rules.Confine) error {
	switch {
	case abi < abiRename:
		return fault.New("use a kernel that has Landlock version 2 or later, with landlock in its lsm= list"+unconfined,
			"cannot confine: this kernel has Landlock version %d, and files need %d", abi, abiRename)
	case abi < abiTCP && len(limits.Ports) > 0:
		return fault.New("use a kernel that has Landlock version 4 or later, or remove ports from [confine] to allow no network at all",
			"cannot confine: this kernel has Landlock version %d, and ports need %d", abi, abiTCP)
	}
	return nil
}

// shortfalls names what a later kernel would stop and this one does not.
func (t *confineTerms) shortfalls() (notes []string) {
	if t.Unconfined {
		return nil
	}
	if t.ABI < abiSocketPaths {
		notes = append(notes, "confine: this kernel cannot refuse Unix sockets by path, so only those open at the start were hidden")
	}
	if t.ABI < abiScopes && len(t.Limits.Ports) > 0 {
		notes = append(notes, "confine: with ports listed, this kernel leaves abstract Unix sockets reachable")
	}
	if t.ABI < abiUDP && slices.Contains(t.Limits.Ports, dnsPort) {
		notes = append(notes, "confine: with port 53 listed, this kernel leaves every UDP port reachable")
	}
	return notes
}

// applyLandlock binds the calling thread. It stops what read-only mounts do
// not: writes to named pipes, other processes' sockets, signals and tracing.
func applyLandlock(t *confineTerms) error {
	config, grants := fileGrants(t)
	switch { // a task's commands may signal each other, and use each other's sockets
	case t.ABI < abiScopes:
	case !t.Joined:
		config.Scoped = ll.ScopeAbstractUnixSocket | ll.ScopeSignal
	case !t.ownNetwork():
		config.Scoped = ll.ScopeAbstractUnixSocket
	}
	for _, port := range t.Limits.Ports {
		config.HandledAccessNet |= ll.AccessNetBindTCP | ll.AccessNetConnectTCP
		grants = append(grants, landlock.ConnectTCP(uint16(port)))
		if port == dnsPort && t.ABI >= abiUDP {
			config.HandledAccessNet |= ll.AccessNetBindUDP | ll.AccessNetConnectSendUDP
			grants = append(grants, landlock.BindUDP(0), landlock.ConnectSendUDP(dnsPort))
		}
	}
	ruleset, flags, err := config.NewRulesetFD(grants...)
	if err != nil {
		return err
	}
	defer unix.Close(ruleset)
	if t.ABI >= abiSocketPaths && len(t.Foreign) > 0 {
		err = t.grantViewsSockets(ruleset, "/")
	}
	if err != nil {
		return err
	}
	return ll.LandlockRestrictSelf(ruleset, flags)
}

func fileGrants(t *confineTerms) (landlock.Config, []landlock.Rule) {
	toFile := landlock.AccessFSSet(ll.AccessFSWriteFile)
	if t.ABI >= abiTruncate {
		toFile |= ll.AccessFSTruncate
	}
	toFolder := toFile | ll.AccessFSRemoveDir | ll.AccessFSRemoveFile | ll.AccessFSMakeDir | ll.AccessFSMakeReg |
		ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym | ll.AccessFSRefer
	config := landlock.Config{HandledAccessFS: toFolder | ll.AccessFSMakeChar | ll.AccessFSMakeBlock}
	if t.ABI >= abiSocketPaths {
		config.HandledAccessFS |= ll.AccessFSResolveUnix // a command's own sockets need no grant
		if t.Joined {
			toFolder |= ll.AccessFSResolveUnix
		}
	}
	var grants []landlock.Rule
	// All of /dev is the task's own. The terminal and the queues are also
	// reached by routes that do not pass through it.
	for _, path := range append([]string{"/dev", "/dev/console", "/dev/mqueue"}, t.Writable...) {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			grants = append(grants, landlock.PathAccess(toFolder, path))
		} else if err == nil {
			grants = append(grants, landlock.PathAccess(toFile, path))
		}
	}
	if len(t.Limits.Programs) > 0 {
		config.HandledAccessFS |= ll.AccessFSExecute
		loaders, _ := filepath.Glob("/lib*/ld-*.so*") // the pattern is well formed
		grants = append(grants, landlock.PathAccess(ll.AccessFSExecute, append(loaders, t.Limits.Programs...)...).IgnoreIfMissing())
	}
	return config, grants
}
