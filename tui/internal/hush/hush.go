// Package hush keeps lipgloss from probing the terminal while the program
// starts.
//
// When standard output is a terminal, one of lipgloss's package variables reads
// terminfo files from the home folder and, inside tmux, runs whichever "tmux" is
// first on PATH, with no deadline. A task may have left either, and every scrub
// command would do this before main. Without TERM it does neither.
//
// The language initialises the first package, by import path, whose imports are
// ready. This one needs only syscall, so it runs before os, which lipgloss needs.
package hush

import "syscall"

var term, hidden = hide()

func hide() (string, bool) {
	value, set := syscall.Getenv("TERM")
	return value, set && syscall.Unsetenv("TERM") == nil
}

// Restore puts TERM back. Call it from the init function of the package that
// imports lipgloss.
func Restore() {
	if hidden {
		_ = syscall.Setenv("TERM", term) // it came from the environment, so it is valid
	}
}
