package boxtest

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Lint finds the assertions of a `bash -e` script that cannot fail, or that fail
// by chance. It also reads the scripts that this one passes to `sh -c`.
func Lint(script string) error { return lint(script, true) }

func lint(script string, errexit bool) error {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return fmt.Errorf("the script cannot be checked: %w", err)
	}
	l := &linter{script: script, errexit: errexit}
	syntax.Walk(file, l.visit)
	return errors.Join(l.faults...)
}

type linter struct {
	script  string
	errexit bool
	faults  []error
}

func (l *linter) refuse(n syntax.Node, why string) {
	l.faults = append(l.faults, fmt.Errorf("`%s` %s", l.script[n.Pos().Offset():n.End().Offset()], why))
}

// visit finds each list of statements. The last one's status is the list's own,
// and matters unless the list around it drops that in turn.
func (l *linter) visit(node syntax.Node) bool {
	switch n := node.(type) {
	case *syntax.File:
		l.list(n.Stmts)
	case *syntax.Block:
		l.list(n.Stmts)
	case *syntax.Subshell:
		l.list(n.Stmts)
	case *syntax.CmdSubst:
		l.list(n.Stmts)
	case *syntax.CaseItem:
		l.list(n.Stmts)
	case *syntax.IfClause:
		l.list(n.Then)
	case *syntax.ForClause:
		l.round(n.Do)
	case *syntax.WhileClause:
		l.round(n.Do)
	case *syntax.BinaryCmd:
		if n.Op == syntax.Pipe || n.Op == syntax.PipeAll {
			l.pipe(n)
		}
	case *syntax.CallExpr:
		l.call(words(n))
	}
	return true
}

func (l *linter) list(statements []*syntax.Stmt) {
	for _, s := range statements[:max(len(statements)-1, 0)] {
		l.dropped(s)
	}
}

// round checks a loop's body, whose status the next round replaces.
func (l *linter) round(statements []*syntax.Stmt) {
	for _, s := range statements {
		l.dropped(s)
	}
}

// dropped checks a statement whose status only -e could act on.
func (l *linter) dropped(s *syntax.Stmt) {
	if s.Background {
		return
	}
	if s.Negated {
		l.refuse(s, "cannot fail here; write `not COMMAND`")
		return
	}
	switch c := s.Cmd.(type) {
	case *syntax.BinaryCmd:
		if c.Op == syntax.OrStmt {
			l.dropped(c.Y)
		} else if c.Op == syntax.AndStmt && l.errexit && !jumps(c.Y) {
			l.refuse(s, "goes on if its left side fails; write `a; b`, or `if a; then b; fi`")
		}
	case *syntax.Block:
		l.droppedLast(c.Stmts)
	case *syntax.IfClause:
		for ; c != nil; c = c.Else {
			l.droppedLast(c.Then)
		}
	case *syntax.CaseClause:
		for _, item := range c.Items {
			l.droppedLast(item.Stmts)
		}
	}
	if !l.errexit && onlyTests(s) {
		l.refuse(s, "cannot fail in a shell without -e; write `sh -ec`")
	}
}

func (l *linter) droppedLast(statements []*syntax.Stmt) {
	if len(statements) > 0 {
		l.dropped(statements[len(statements)-1])
	}
}

var (
	quietFlag   = regexp.MustCompile(`^-[A-Za-z]*q`)
	earlyFlag   = regexp.MustCompile(`^(-[A-Za-z]*[qmlL]|--(quiet|silent|max-count|files-with))`)
	quitCommand = regexp.MustCompile(`(^|[;{/$0-9])\s*[qQ]\s*($|[;}])`)
	commandFlag = regexp.MustCompile(`^-[a-z]*c$`)
	errexitFlag = regexp.MustCompile(`^-[a-z]*e[a-z]*$`)
)

func (l *linter) pipe(p *syntax.BinaryCmd) {
	if cure := cureForLeavingEarly(words(p.Y.Cmd)); l.errexit && cure != "" {
		l.refuse(p, "may kill the writer, which pipefail counts; "+cure)
	}
}

// cureForLeavingEarly returns "" for a command that reads all of its input.
func cureForLeavingEarly(reader []string) string {
	if len(reader) == 0 {
		return ""
	}
	switch program, args := reader[0], reader[1:]; {
	case program == "head":
		return "write `sed -n 1p` or `cut -c`"
	case program == "grep" && slices.ContainsFunc(args, earlyFlag.MatchString):
		return "drop -q, -l or -m"
	case program == "sed" && slices.ContainsFunc(args, quitCommand.MatchString):
		return "drop the q"
	}
	return ""
}

func (l *linter) call(args []string) {
	shell := slices.IndexFunc(args, func(arg string) bool { return slices.Contains([]string{"sh", "bash", "dash"}, path.Base(arg)) })
	if shell < 0 {
		return
	}
	args = args[shell:]
	if flag := slices.IndexFunc(args, commandFlag.MatchString); flag > 0 && flag+1 < len(args) {
		inner := args[flag+1]
		errexit := slices.ContainsFunc(args[:flag+1], errexitFlag.MatchString) || strings.HasPrefix(inner, "set -e")
		if err := lint(inner, errexit); !isSyntaxError(err) { // a task may be given nonsense on purpose
			l.faults = append(l.faults, err)
		}
	}
}

func isSyntaxError(err error) bool {
	_, ok := errors.AsType[syntax.ParseError](err)
	return ok
}

// jumps recognises the right side of `condition && break`, which asserts nothing.
func jumps(s *syntax.Stmt) bool {
	if block, ok := s.Cmd.(*syntax.Block); ok && len(block.Stmts) > 0 {
		return jumps(block.Stmts[len(block.Stmts)-1])
	}
	args := words(s.Cmd)
	return len(args) > 0 && slices.Contains([]string{"break", "continue", "return", "exit"}, args[0])
}

// onlyTests reports whether a statement's status is all that it gives.
func onlyTests(s *syntax.Stmt) bool {
	if _, ok := s.Cmd.(*syntax.TestClause); ok {
		return true
	}
	args := words(s.Cmd)
	if len(args) > 0 && args[0] == "grep" {
		return slices.ContainsFunc(args, quietFlag.MatchString)
	}
	return len(args) > 0 && slices.Contains([]string{"test", "[", "not"}, args[0])
}

// words returns a simple command without its quotes, and with X for each expansion.
func words(command syntax.Command) (all []string) {
	if call, ok := command.(*syntax.CallExpr); ok {
		for _, word := range call.Args {
			all = append(all, unquoted(word.Parts))
		}
	}
	return all
}

func unquoted(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch p := part.(type) {
		case *syntax.Lit:
			text.WriteString(p.Value)
		case *syntax.SglQuoted:
			text.WriteString(p.Value)
		case *syntax.DblQuoted:
			text.WriteString(unquoted(p.Parts))
		default:
			text.WriteString("X")
		}
	}
	return text.String()
}
