// Command scrub puts a reused Linux machine back to its baseline, and proves it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/scrub/scrub/internal/demo"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/scrub"
)

// The exit codes that every command shares.
const (
	exitClean   = 0
	exitResidue = 1
	exitUnknown = 2
	exitRetire  = 3
)

// exitCode is the error of a command that has said all it has to say.
type exitCode int

func (c exitCode) Error() string { return "exit " + strconv.Itoa(int(c)) }

var exitStage = os.Exit

func main() {
	spawn.Dedicate()
	demo.Register(os.Stdout, complain)
	if code, handled := scrub.Stage(); handled {
		messages.finish(context.Background())
		exitStage(code)
	}
	if os.Getenv("GOGC") == "" {
		tuneCollector()
	}
	os.Exit(execute())
}

func execute() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	defer messages.finish(ctx)
	cmd, err := newRoot().ExecuteContextC(ctx)
	if err == nil {
		return exitClean
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if fault.Cure(err) == "" {
		err = fault.New("see `"+cmd.CommandPath()+" --help`", "%w", err)
	}
	statusAskedOf(cmd, os.Args[1:]).tell(ctx, scrub.RunResult{Code: exitUnknown}, err)
	return exitUnknown
}

// complain prints one line of cause and one of cure.
func complain(err error) {
	fmt.Fprintf(messages, "scrub: %s\nhint: %s\n", oneLine(err.Error()), oneLine(cureOf(err)))
}

func cureOf(err error) string {
	if errors.Is(err, context.Canceled) {
		return "run the command again; it picks up where it stopped"
	}
	return cmp.Or(fault.Cure(err), "see `scrub --help`")
}

func oneLine(text string) string { return redact.Line(strings.ReplaceAll(text, "\n", "; ")) }
