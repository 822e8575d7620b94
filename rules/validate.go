package rules

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sysfolder"
)

// validate returns the first fault in a policy of the right shape.
func (p *Policy) validate() *problem {
	return cmp.Or(
		oneOf("mode", p.Mode, Enforce, Observe),
		p.checkRoots(),
		each("workspaces", p.Workspaces, checkPath),
		each("exclude", p.Exclude, checkFloatingGlob),
		each("system_state", p.SystemState, p.checkSystemState),
		each("keep", p.Keep, checkKeep),
		each("cache", p.Cache, checkCache),
		unique("cache", "path", p.Cache, func(c Cache) string { return path.Clean(c.Path) }),
		each("warm", p.Warm, p.checkWarm),
		unique("warm", "path", p.Warm, func(w Warm) string { return path.Clean(w.Path) }),
		each("rule", p.Rule, checkRule),
		unique("rule", "id", p.Rule, func(r Rule) string { return r.ID }),
		checkOptionalPath("scan.rules", p.Scan.Rules),
		each("scan.accept", p.Scan.Accept, checkAccept),
		checkReuse(p.Reuse),
		checkCommand("task.on_end", p.Task.OnEnd),
		each("task.tripwires", p.Task.Tripwires, checkPath),
		checkCommand("confine.approve", p.Confine.Approve),
		each("ship", p.Ship, checkShip),
		each("revoke", p.Revoke, checkRevoke),
		each("broker", p.Broker, p.checkBroker),
		unique("broker", "url_variable", p.Broker, func(b Broker) string { return b.URLVariable }),
		checkRunner(p.Runner),
		checkCommand("serve.jit_config", p.Serve.JITConfig),
		each("serve.env", p.Serve.Env, checkAssignment),
		checkOptionalPath("metrics.textfile", p.Metrics.Textfile),
		checkOptionalPath("containers.socket", strings.TrimPrefix(p.Containers.Socket, "unix://")),
		checkConfine(p.Confine),
	)
}

// tidy gives each root one spelling.
func (p *Policy) tidy() {
	for _, list := range []*[]string{&p.Workspaces, &p.Restore, &p.Shared, &p.Guard} {
		var clean []string
		for _, name := range *list {
			clean = append(clean, path.Clean(name))
		}
		*list = clean
	}
}

func each[T any](at string, list []T, check func(at string, value T) *problem) *problem {
	for i, value := range list {
		if bad := check(item(at, i), value); bad != nil {
			return bad
		}
	}
	return nil
}

func unique[T any](table, key string, list []T, valueOf func(T) string) *problem {
	seen := map[string]bool{}
	return each(table, list, func(at string, entry T) *problem {
		value := valueOf(entry)
		if seen[value] {
			return problemf(below(at, key), "merge the two, or remove one", "two [[%s]] entries have the %s %.200q", table, key, value)
		}
		seen[value] = true
		return nil
	})
}

func oneOf[T ~string](at string, value T, choices ...T) *problem {
	if slices.Contains(choices, value) {
		return nil
	}
	var words []string
	for _, choice := range choices {
		words = append(words, string(choice))
	}
	cure := "use one of: " + strings.Join(words, ", ")
	if value == "" {
		return problemf(at, cure, "%s is missing", shown(at))
	}
	if near := nearest(string(value), words); near != "" {
		cure = fmt.Sprintf("did you mean %q?", near)
	}
	return problemf(at, cure, "%s cannot be %.60q", shown(at), value)
}

func required(at, key, value, example string) *problem {
	if strings.TrimSpace(value) != "" {
		return nil
	}
	return problemf(below(at, key), fmt.Sprintf("add %s = %q", key, example), "a [[%s]] entry has no %s", shown(at), key)
}

func (p *Policy) checkRoots() *problem {
	listOf := map[string]string{}
	check := func(at, root string) *problem {
		if bad := checkPath(at, root); bad != nil {
			return bad
		}
		list, clean := shown(at), path.Clean(root)
		other, seen := listOf[clean]
		listOf[clean] = list
		switch {
		case slices.ContainsFunc(strings.Split(clean, "/"), func(part string) bool { return part == "*" || part == "**" }):
			return problemf(at, "name the folder itself; a root covers all below it", "%s: %.200q is a glob", list, root)
		case sysfolder.Kernel(clean):
			return problemf(at, "remove it", "%s: %.200q is the kernel's, and holds no files", list, root)
		case list != "guard" && !p.WholeSystem && sysfolder.Is(clean):
			return problemf(at, "name a folder below it, move it to guard, or set whole_system = true on a disposable machine",
				"%s: %q is a system folder", list, root)
		case seen && other != list:
			return problemf(at, "leave it in one list", "%.200q is in both %s and %s", root, other, list)
		}
		return nil
	}
	return cmp.Or(each("restore", p.Restore, check), each("shared", p.Shared, check), each("guard", p.Guard, check))
}

func (p *Policy) checkSystemState(at, folder string) *problem {
	isRoot := func(root string) bool { return path.Clean(root) == path.Clean(folder) }
	switch {
	case !p.WholeSystem:
		return problemf(at, "name the folder in a [[keep]] instead", "system_state goes only with whole_system")
	case slices.ContainsFunc(slices.Concat(p.Restore, p.Shared, p.Guard), isRoot):
		return problemf(at, "leave it in one list", "%.200q is both a root and system_state", folder)
	}
	return checkPath(at, folder)
}

func checkKeep(at string, k Keep) *problem {
	var named []string
	var bad *problem
	for _, subject := range []struct {
		key, value string
		check      func(at, value string) *problem
	}{
		{"path", k.Path, checkPathGlob}, {"process", k.Process, checkPath}, {"unit", k.Unit, checkGlob},
		{"mount", k.Mount, checkPathGlob}, {"variable", k.Variable, checkGlob},
		{"container", k.Container, checkGlob}, {"gap", k.Gap, checkGlob},
	} {
		if subject.value != "" {
			named = append(named, subject.key)
			bad = cmp.Or(bad, subject.check(below(at, subject.key), subject.value))
		}
	}
	switch {
	case len(named) == 0:
		return problemf(at, "add one of: path, process, unit, mount, variable, container, gap", "a [[keep]] entry names nothing")
	case len(named) > 1:
		return problemf(at, "give each its own [[keep]]", "a [[keep]] entry has %s", strings.Join(named, " and "))
	case len(k.Args) > 0 && k.Process == "":
		return problemf(below(at, "args"), "remove args, or name a process", "keep.args goes only with process")
	}
	args := slices.DeleteFunc(slices.Clone(k.Args), func(arg string) bool { return arg == "" })
	return cmp.Or(bad, each(below(at, "args"), args, checkGlob), required(at, "why", k.Why, "the reason that it may stay"))
}

func checkCache(at string, c Cache) *problem {
	bad := cmp.Or(
		oneOf(below(at, "kind"), c.Kind, "go", "npm", "cargo"),
		required(at, "path", c.Path, "~/go/pkg/mod"),
		checkPath(below(at, "path"), c.Path),
		required(at, "lockfile", c.Lockfile, "/srv/trusted/go.sum"),
		checkPathGlob(below(at, "lockfile"), c.Lockfile),
	)
	if bad == nil && (sysfolder.Is(c.Path) || slices.Contains([]string{"~", ".cargo", "go"}, path.Base(c.Path))) {
		return problemf(below(at, "path"), "name the cache's own folder, such as ~/go/pkg/mod or ~/.cargo/registry: all else in it is removed",
			"cache.path: %.200q is not a cache alone", c.Path)
	}
	return bad
}

func checkRule(at string, r Rule) *problem {
	if len(r.Paths)+len(r.Variables)+len(r.Relocate) == 0 {
		return problemf(at, "add paths, variables or relocate", "a [[rule]] entry matches nothing")
	}
	return cmp.Or(
		required(at, "id", r.ID, "my-tool-login"),
		oneOf(below(at, "kind"), r.Kind, Kinds()...),
		oneOf(below(at, "severity"), r.Severity, Low, Medium, High, Critical),
		each(below(at, "paths"), r.Paths, checkFloatingGlob),
		each(below(at, "variables"), r.Variables, checkGlob),
		each(below(at, "relocate"), r.Relocate, checkRelocation),
	).orElse(func() *problem { return checkExamples(at, r) })
}

// orElse runs a check that makes sense only when there is no problem so far.
func (p *problem) orElse(check func() *problem) *problem {
	if p != nil {
		return p
	}
	return check()
}

func checkRelocation(at, glob string) *problem {
	first, _, _ := strings.Cut(glob, "/")
	if name, ok := strings.CutPrefix(first, "$"); !ok || !variableName(name) {
		return problemf(at, `write it as "$NAME" or "$NAME/file"`, "%s: %.200q does not start with a variable", shown(at), glob)
	}
	return checkGlob(at, glob)
}

func variableName(name string) bool {
	other := func(r rune) bool {
		letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		digit := '0' <= r && r <= '9'
		return !letter && !digit && r != '_'
	}
	return name != "" && name[0] > '9' && !strings.ContainsFunc(name, other)
}

// checkExamples holds a rule to its own hits and spares.
func checkExamples(at string, r Rule) *problem {
	if len(r.Hits)+len(r.Spares) == 0 {
		return nil
	}
	alone := newIndex([]Rule{r}, nil, exampleHome, exampleVariable)
	expect := func(want bool, verb string) func(at, example string) *problem {
		return func(at, example string) *problem {
			if (alone.example(example) != nil) == want {
				return nil
			}
			return problemf(at, "correct the rule or the example", "rule %.60q %s %.200q", r.ID, verb, example)
		}
	}
	return cmp.Or(
		each(below(at, "hits"), r.Hits, expect(true, "does not match its hit")),
		each(below(at, "spares"), r.Spares, expect(false, "matches its spare")),
	)
}

func checkAccept(at string, a Accept) *problem {
	return cmp.Or(
		required(at, "fingerprint", a.Fingerprint, "the fingerprint from the report"),
		required(at, "why", a.Why, "the reason that it may stay"),
	)
}

func checkReuse(r *Reuse) *problem {
	if r == nil {
		return nil
	}
	label := func(at, name string) *problem { return oneOf(at, name, "repository", "team", "trust") }
	return cmp.Or(each("reuse.same", r.Same, label), checkCommand("reuse.on_retire", r.OnRetire), checkCommand("reuse.check", r.Check))
}

func checkCommand(at string, command []string) *problem {
	if len(command) > 0 && strings.TrimSpace(command[0]) == "" {
		return problemf(at, `write it as ["program", "argument"]`, "%s names no program", shown(at))
	}
	return nil
}

func checkAssignment(at, entry string) *problem {
	if name, _, assigns := strings.Cut(entry, "="); !assigns || name == "" {
		return problemf(at, `write it as "NAME=VALUE"`, "%s sets no variable", shown(at))
	}
	return nil
}

func checkShip(at string, s Ship) *problem {
	switch {
	case len(s.Paths) == 0:
		return problemf(at, `add paths = ["~/logs/**"]`, "a [[ship]] entry has no paths")
	case (s.To == "") == (len(s.Command) == 0):
		return problemf(at, "set either to, a folder, or command", "a [[ship]] entry needs exactly one destination")
	}
	return cmp.Or(
		each(below(at, "paths"), s.Paths, checkPathGlob),
		checkOptionalPath(below(at, "to"), s.To),
		checkCommand(below(at, "command"), s.Command),
	)
}

func checkRevoke(at string, r Revoke) *problem {
	if bad := oneOf(below(at, "kind"), r.Kind, "github", "gitlab", "vault", "oauth", "command"); bad != nil {
		return bad
	}
	// Neither value is quoted back: a token may have been pasted in its place.
	address, err := url.Parse(r.URL)
	isHTTP := err == nil && address.Host != "" && (address.Scheme == "https" || address.Scheme == "http")
	switch {
	case !variableName(r.Secret):
		return problemf(below(at, "secret"), `name the variable, as in secret = "GITHUB_TOKEN"`, "revoke.secret is not the name of a variable")
	case r.URL != "" && !isHTTP:
		return problemf(below(at, "url"), `write it as "https://host/path"`, "revoke.url is not an HTTP address")
	case (r.Kind == "command") != (len(r.Command) > 0):
		return problemf(at, `set both kind = "command" and command, or neither`, "a [[revoke]] entry's kind and command disagree")
	case r.URL != "" && address.Scheme == "http" && !loopback(address.Hostname()):
		return problemf(below(at, "url"), "use https; plain http is only for this machine's own address", "revoke.url would send the token unencrypted")
	case r.Kind != "command":
		// There is no default host: the wrong one answers as if the token were revoked.
		if bad := required(at, "url", r.URL, "https://host/path"); bad != nil {
			return bad
		}
	}
	return cmp.Or(checkOptionalPath(below(at, "client_secret_file"), r.ClientSecretFile), checkCommand(below(at, "command"), r.Command))
}

func loopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

func checkRunner(r Runner) *problem {
	if r.Preset != "" {
		if bad := oneOf("runner.preset", r.Preset, "github-actions", "gitlab", "buildkite", "jenkins"); bad != nil {
			return bad
		}
	}
	return checkOptionalPath("runner.dir", r.Dir)
}

func checkConfine(c Confine) *problem {
	if key, err := c.Check(); err != nil {
		return problemf(below("confine", key), fault.Cure(err), "confine.%s: %v", key, err)
	}
	return nil
}
