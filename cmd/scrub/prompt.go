package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/scrub"
)

// say prints one line, in which no name can be more than text.
func say(format string, args ...any) { fmt.Println(redact.Line(fmt.Sprintf(format, args...))) }

// showProgress rewrites one line on a terminal. A log gets a line as a step ends.
func showProgress(p scrub.Progress) {
	line := fmt.Sprintf("%s: %d entries", p.Step, p.Files)
	if p.Bytes > 0 {
		line += ", " + report.Size(p.Bytes)
	}
	switch terminal := messages.onTerminal(); {
	case terminal && p.Done:
		fmt.Fprint(messages, "\r\x1b[K")
	case terminal:
		fmt.Fprint(messages, "\r\x1b[K", line)
	case p.Done:
		fmt.Fprintln(messages, line)
	}
}

// ask puts a question, and returns the first letter of the answer, or 0 if
// nobody answers.
func ask(cmd *cobra.Command, question string) (byte, error) {
	fmt.Fprint(messages, question, " ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of input is no answer
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if !term.IsTerminal(os.Stdin.Fd()) {
			fmt.Fprintln(messages)
		}
		return (answer + "\x00")[0], nil
	case <-cmd.Context().Done():
		fmt.Fprintln(messages)
		return 0, cmd.Context().Err()
	}
}

var errDeclined = fault.New("answer y, or pass --yes", "not confirmed, so nothing was changed")

func confirm(cmd *cobra.Command, yes bool, question string) error {
	if yes {
		return nil
	}
	if answer, err := ask(cmd, question+" [y/N]"); err != nil || answer == 'y' {
		return err
	}
	return errDeclined
}
