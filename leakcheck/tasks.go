package leakcheck

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/sh"
)

// settings are the variables by which login files move the places in the test.
var settings = []string{"HISTFILE", "ZDOTDIR", "TMPDIR", "XDG_CACHE_HOME", "CLAUDE_CONFIG_DIR"}

// plant is task A. Nothing is planted before the ledger lists it.
func (t *trial) plant(ctx context.Context) error {
	if !t.FilesOnly {
		if err := t.daemons.prepare(t); err != nil {
			return err
		}
	}
	a, err := t.login(ctx, t.daemons.port, t.daemons.theirLifeline)
	t.daemons.handOver()
	if err != nil {
		return err
	}
	if err := t.plantWith(a); err != nil || t.FilesOnly {
		a.kill()
		return err
	}
	a.leave()
	t.daemons.reap(t.out.Processes)
	return nil
}

func (t *trial) plantWith(a *shell) error {
	values, err := a.output(`printf '%s\0' "$` + strings.Join(settings, `" "$`) + `"`)
	if err != nil {
		return err
	}
	env := map[string]string{}
	for i, value := range strings.Split(string(values), "\x00") {
		if i < len(settings) && strings.HasPrefix(value, "/") {
			env[settings[i]] = value
		}
	}
	if err := t.asUser(func() { t.planFiles(env); t.planCredentials(env); t.planDaemons() }); err != nil {
		return err
	}
	if err := t.ledger.write(t.out); err != nil {
		return err
	}
	report, err := a.output(t.plantScript())
	if err != nil {
		return err
	}
	if err := t.asUser(func() { t.notePlanted(report, a.cmd.Process.Pid); t.plantKernel() }); err != nil {
		return err
	}
	return t.ledger.write(t.out)
}

// plantScript prints, for each marker that it planted, its value and the id of
// the process that holds it, if any.
func (t *trial) plantScript() string {
	script := []string{"cd /", "umask 077"}
	if len(t.out.Folders) > 0 {
		mkdir, _ := tool("mkdir")
		for _, folder := range t.out.Folders {
			mkdir += " " + sh.QuoteOnOneLine(folder)
		}
		script = append(script, mkdir)
	}
	for _, m := range t.markers {
		if m.plant != "" {
			script = append(script, fmt.Sprintf(`scrub_pid=0; %s && printf '%s %%s\n' "$scrub_pid"`, m.plant, m.value))
		}
	}
	return strings.Join(script, "; ")
}

func (t *trial) notePlanted(report []byte, session int) {
	pids := map[string]int{}
	for line := range strings.Lines(string(report)) {
		value, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		pids[value], _ = strconv.Atoi(number) // 0 stands for no process
	}
	for _, m := range t.markers {
		_, m.planted = pids[m.value]
	}
	if !t.FilesOnly {
		t.out.Processes = t.daemons.identify(pids, session)
	}
}

// look starts a fresh login shell, which changes nothing. The control and task
// B are this same code, so a marker that the control saw is one that B can see.
func (t *trial) look(ctx context.Context) (sight, error) {
	b, err := t.login(ctx, nil, nil)
	if err != nil {
		return sight{}, err
	}
	defer b.kill()
	s := sight{seen: map[string]bool{}, blind: map[string]bool{}}
	note := func(text []byte) {
		for _, m := range t.markers {
			s.seen[m.value] = s.seen[m.value] || bytes.Contains(text, []byte(m.value))
		}
	}
	cat, _ := tool("cat")
	s.environ, err = b.output(cat + " /proc/self/environ")
	if err != nil {
		return sight{}, err
	}
	note(s.environ)
	if err := b.run(t.lookScript(cat), note); err != nil {
		return sight{}, err
	}
	return s, t.asUser(func() {
		for _, m := range t.markers {
			if m.planted && m.exists != nil && m.exists() {
				s.seen[m.value] = true
			}
			s.blind[m.value] = m.file != "" && errors.Is(unix.Access(m.file, unix.R_OK), unix.EACCES)
		}
	})
}

func (t *trial) lookScript(cat string) string {
	script := []string{"cd /", "set --"}
	for _, m := range t.markers {
		switch {
		case !m.planted:
		case m.ask != "":
			script = append(script, m.ask)
		case m.file != "":
			script = append(script, fmt.Sprintf(`[ -f %s ] && set -- "$@" %[1]s`, sh.QuoteOnOneLine(m.file)))
		}
	}
	return strings.Join(append(script, cat+` /dev/null "$@"`), "; ")
}
