package baseline

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sift"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// ErrUnnamed means that a baseline would give every task something that nobody has named.
var ErrUnnamed = errors.New("every later task would get what nobody has named")

// sifted is what the record of a used machine has been found to hold.
type sifted struct {
	leftOut []audit.Finding
	unnamed []audit.Finding // files
	servers []source.Server // those that the last baseline lacked
}

// checkShares refuses a glob that could name neither a path nor a program.
func checkShares(user *account.User, globs []string) error {
	for _, glob := range globs {
		if program := glob != "" && !strings.Contains(glob, "/"); !pattern.Valid(glob) || !program && !anchored(user, glob) {
			return fault.New("write a glob that starts with /, ~/ or **/, in quotes, or a server's name", "cannot share %q%s", glob, enrolment.NothingDone)
		}
	}
	return nil
}

func anchored(user *account.User, glob string) bool {
	return filepath.IsAbs(user.Expand(glob)) || strings.HasPrefix(glob, "**/")
}

// sharedPaths returns those of the globs that are for paths.
func (r *recording) sharedPaths(globs []string) []string {
	return slices.DeleteFunc(slices.Clone(globs), func(glob string) bool { return !anchored(r.User, glob) })
}

func (r *recording) sieve(now *scope.Scope) *sift.Sieve {
	s := &sift.Sieve{
		Roots: r.record.Roots, TaskRoots: tree.Paths(r.TaskRoots(r.record)), Before: r.replaced,
		Catalogue: r.Catalogue(r.record.Login), User: r.User, Home: r.RealHome(), Temp: []string{"/tmp", "/var/tmp", "/dev/shm"},
	}
	for _, workspace := range r.Policy.Workspaces {
		s.Workspaces = append(s.Workspaces, now.Real(workspace))
	}
	for _, root := range s.TaskRoots {
		if r.takesOnly != nil && !slices.Contains(tree.Paths(r.replaced), root) { // tasks have worked there unscrubbed
			s.Workspaces = append(s.Workspaces, root)
		}
	}
	for _, entry := range r.record.Login {
		own, set := strings.CutPrefix(entry, "TMPDIR=")
		if set && slices.ContainsFunc(s.Temp, func(folder string) bool { return pattern.Within(folder, filepath.Clean(own)) }) {
			s.Temp = append(s.Temp, filepath.Clean(own))
		}
	}
	return s
}

// leaveOut takes the traces of earlier tasks out of the record, and out of the tally of its files.
func (r *recording) leaveOut(tally *tree.Tally) error {
	now, err := r.scope()
	if err != nil {
		return err
	}
	s := r.sieve(now)
	needed := slices.Concat(source.Needed(r.Setup, r.record, now), s.Temp, r.record.Mounts, r.record.Unrecorded, []string{r.StateDir(), r.PolicyFile})
	globs := r.sharedPaths(r.Options.Share)
	for i, glob := range globs {
		globs[i] = strings.TrimSuffix(glob, "/**") // it names the folder, and not each trace in it
	}
	named := pattern.Compile(now.Globs(globs...)...)
	for _, f := range s.LeaveOut(needed, func(path string) bool { return named.At(path).Here() }) {
		r.leftOut, r.record.LeftOut = append(r.leftOut, f), append(r.record.LeftOut, f.Name)
		tally.Files.Add(-max(1, int64(f.Files)))
		tally.Bytes.Store(max(0, tally.Bytes.Load()-f.Bytes))
	}
	slices.Sort(r.record.LeftOut)
	return nil
}

// isLeftOut reports whether a path is, or lies in, one that leaveOut took.
func (r *recording) isLeftOut(path string) bool {
	for ; len(path) > 1; path = filepath.Dir(path) {
		if _, found := slices.BinarySearch(r.record.LeftOut, path); found {
			return true
		}
	}
	return false
}

// findUnnamed picks out what a person must name. It scans the files in which a secret
// would need that, and then those below rest. old is nil at enrolment.
func (r *recording) findUnnamed(ctx context.Context, old *enrolment.Enrolment, rest []string) error {
	now, err := r.scope()
	if err != nil {
		return err
	}
	s := r.sieve(now)
	if err := r.scan(ctx, s, rest); err != nil {
		return err
	}
	var secrets sift.Secrets
	var before []*state.Manifest
	if old != nil {
		secrets.Before, before = old.Baseline.Secrets, old.Records()
	}
	secrets.In, err = r.matchIn()
	if err != nil {
		return err
	}
	r.unnamed = s.Unnamed(secrets, now.Matcher(r.sharedPaths(r.Options.Share)...))
	r.noteSecrets(s.Catalogue, secrets.Before)
	r.servers, r.record.Servers = nil, nil
	servers, err := source.Servers(ctx, r.Setup, r.record, now, before)
	for _, server := range servers {
		if r.takesOnly != nil && !server.Known && !r.takesOnly.has(audit.Process, surface.Item{ID: server.ID}) {
			continue // it is residue, and stays so
		}
		r.record.Servers = union(r.record.Servers, []string{server.Program})
		if !server.Known {
			r.servers = append(r.servers, server)
		}
	}
	return err
}

// stillUnnamed returns what findUnnamed picked out, but for what the globs name.
func (r *recording) stillUnnamed(share []string) (unnamed []audit.Finding, err error) {
	now, err := r.scope()
	if err != nil {
		return nil, err
	}
	named := now.Matcher(r.sharedPaths(share)...)
	unnamed = slices.DeleteFunc(slices.Clone(r.unnamed), func(f audit.Finding) bool { return named(f.Name) })
	for _, server := range r.servers {
		if !slices.ContainsFunc(share, func(glob string) bool { return server.Is(r.User.Expand(glob)) }) {
			unnamed = append(unnamed, audit.Finding{
				Surface: audit.Process, Name: server.Label, Detail: server.Program, Change: audit.Added, Outcome: audit.Found,
				Kind: rules.Runtime, Severity: rules.High, Risk: server.Risk,
			})
		}
	}
	return unnamed, nil
}

// checkNamed refuses the record unless the globs name all that findUnnamed picked out.
func (r *recording) checkNamed(share []string) error {
	const mostQuoted = 10
	unnamed, err := r.stillUnnamed(share)
	if err != nil || len(unnamed) == 0 {
		return err
	}
	var names []string
	for _, f := range unnamed[:min(len(unnamed), mostQuoted)] {
		names = append(names, redact.Name(f.Name))
	}
	if more := len(unnamed) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return fault.New("remove or stop each; or name it with --share GLOB (a server by its name), or under [[keep]] in the policy; --yes names nothing",
		"%w, so nothing was recorded: %s", ErrUnnamed, strings.Join(names, ", "))
}

// ShareGlob returns the glob that names one of the findings that need naming.
func ShareGlob(f audit.Finding) string {
	if f.Surface == audit.Process {
		return pattern.Quote(f.Detail)
	}
	return pattern.Quote(f.Name)
}
