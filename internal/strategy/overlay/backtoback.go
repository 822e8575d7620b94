package overlay

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/sys/sh"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/verdict"
)

// The back-to-back test of fresh tasks: a login shell plants markers in one view and
// sees them, and another looks for them in the next. Both start as a task does.

const (
	shellTime   = 30 * time.Second
	mostReplied = 16 << 20
	// The script comes in a variable, since one marker is looked for among command lines.
	evalScript = `[ -z "${ZSH_VERSION-}" ] || emulate sh; set +eu +C; unalias -a; scrub_nl='
'; scrub_script=$SCRUB_SCRIPT; unset SCRUB_SCRIPT; eval "$scrub_script" >&3; exec kill -9 $$`
	endMark = "\n-- the look has ended --\n"
)

type marker struct {
	name, where, value string
	plant              string // succeeds if it is planted
	file               string // where to look, if not among the processes and queues
}

// tester makes the test for one kind of task.
type tester struct {
	*enrolment.Enrolment
	workspaces []string
	confined   bool
}

func (p tester) run(ctx context.Context) (test proof.BackToBack) {
	var markers []marker
	before, _, err := p.inNewView(ctx, func(plan *layer.Plan) string {
		markers = p.markersFor(plan)
		var script string
		for i, m := range markers {
			script += fmt.Sprintf("{ %s; } 2>/dev/null && echo planted-%d.; ", m.plant, i)
		}
		return script + lookScript(markers)
	})
	var after []byte
	if err == nil {
		after, test.Isolation, err = p.inNewView(ctx, func(*layer.Plan) string { return lookScript(markers) })
	}
	if err != nil {
		test.Check = audit.Check{Name: audit.BackToBackCheck, Result: audit.CheckUnproven, Detail: err.Error()}
		return test
	}
	rows := make([]audit.Row, len(markers))
	for i, m := range markers {
		rows[i] = m.row(audit.Marker{
			Planted:    bytes.Contains(before, fmt.Appendf(nil, "planted-%d.", i)),
			SeenBefore: bytes.Contains(before, []byte(m.value)), SeenAfter: bytes.Contains(after, []byte(m.value)),
		})
	}
	test.Check = verdict.Check(audit.BackToBackCheck, rows)
	_, test.Environ, _ = bytes.Cut(after, []byte(endMark))
	return test
}

func (m marker) row(fate audit.Marker) audit.Row {
	row := audit.Row{Name: m.name, Result: audit.CheckPassed, Detail: m.where, Marker: &fate}
	switch {
	case fate.SeenAfter:
		row.Result = audit.CheckFailed
	case !fate.Planted:
		row.Result, row.Detail = audit.NotApplicable, "a task cannot write to "+m.where
	case !fate.SeenBefore:
		row.Result, row.Detail = audit.CheckUnproven, "planted, but not seen in its own view: "+m.where
	}
	return row
}

func (p tester) markersFor(plan *layer.Plan) (markers []marker) {
	secret := "scrubmarker" + rand.Text()
	next := func() string { return fmt.Sprintf("%s%03d", secret, len(markers)) }
	line := func(name, file, text string) {
		if plan.Around(file) != nil && !slices.ContainsFunc(plan.Windows, func(w layer.Window) bool { return strings.HasPrefix(file, w.Path) }) {
			plant := fmt.Sprintf(`[ ! -h %[1]s ] && printf '\n%%s\n' %s >>%[1]s`, sh.QuoteOnOneLine(file), sh.QuoteOnOneLine(text+next()))
			markers = append(markers, marker{name, p.User.Abbreviate(file), next(), plant, file})
		}
	}
	name, home := "/scrub-marker-"+strings.ToLower(rand.Text()[:8]), p.RealHome()
	folders := append(slices.Clip(p.workspaces), home)
	for _, l := range plan.Layers {
		folders = append(folders, strings.TrimSuffix(l.Path, "/"))
	}
	for _, folder := range slices.Compact(slices.Sorted(slices.Values(folders))) {
		line("a file in "+p.User.Abbreviate(folder)+"/", folder+name, "")
	}
	line("shell history", home+"/.bash_history", ": ")
	line("exported variable", home+"/.profile", "export LEAKCHECK_MARKER=")
	daemon := fmt.Sprintf(`scrub_up=$(/bin/sh -c 'echo up; exec >&-; %s 60; :' %s 3>&- &) && [ "$scrub_up" ]`, program("sleep"), next())
	markers = append(markers, marker{"background process", "/proc", next(), daemon, ""})
	return append(markers, marker{"POSIX message queue", "/dev/mqueue", next(), "true >/dev/mqueue/" + next(), ""})
}

func lookScript(markers []marker) string {
	script := "set -- /proc/[0-9]*/cmdline; "
	for _, m := range markers {
		if m.file != "" {
			script += fmt.Sprintf(`[ -f %s ] && set -- "$@" %[1]s; `, sh.QuoteOnOneLine(m.file))
		}
	}
	return script + fmt.Sprintf(`%s "$@"; echo /dev/mqueue/*; printf %%s %s; exec %[1]s /proc/self/environ`, program("cat"), sh.QuoteOnOneLine(endMark))
}

// program returns a system program's quoted path, whatever the login made of PATH.
func program(name string) string {
	if path, err := spawn.Find(name); err == nil {
		return sh.QuoteOnOneLine(path)
	}
	return name
}

// inNewView runs a script in a login shell, in a view that it makes and drops.
func (p tester) inNewView(ctx context.Context, script func(*layer.Plan) string) (reply []byte, rows []audit.Row, err error) {
	plan, err := makeView(ctx, p.Enrolment, draft{})
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, p.Store.Remove(ctx, plan.Folder)) }()
	replies, theirs, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer replies.Close()
	defer theirs.Close()
	limited, cancel := context.WithTimeout(ctx, shellTime)
	defer cancel()
	cmd := spawn.Command(limited, p.User, spawn.LoginShell(p.User), "-l", "-c", evalScript)
	cmd.Env, cmd.ExtraFiles = append(cmd.Env, "SCRUB_SCRIPT="+script(plan)), []*os.File{theirs}
	inside, err := sandbox.Confine(cmd, sandbox.Bounds{User: p.User, View: plan.Folder, Writable: plan.Confined(), Hidden: p.Hidden(), Unconfined: !p.confined})
	if err != nil {
		return nil, nil, err
	}
	err = cmd.Start()
	if err == nil {
		theirs.Close()
		err = inside.Started(cmd.Process.Pid)
		if err == nil {
			reply, err = io.ReadAll(io.LimitReader(replies, mostReplied))
		}
		_ = cmd.Wait() // the reply says how it went
	}
	inside.Finish(cmd.ProcessState)
	if err == nil && !bytes.Contains(reply, []byte(endMark)) {
		err = fmt.Errorf("the login shell did not answer: a login file of %s ends it, replaces it or waits for something", p.User.Name)
	}
	return reply, isolation(plan, inside.Testimony(), p.confined), err
}
