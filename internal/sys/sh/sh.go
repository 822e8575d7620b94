// Package sh writes text so that a POSIX shell takes it literally.
package sh

import "strings"

// Quote makes text one word for every POSIX shell, whatever bytes it holds.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// QuoteOnOneLine is Quote for a shell that has a newline in $scrub_nl.
func QuoteOnOneLine(text string) string {
	return strings.ReplaceAll(Quote(text), "\n", `'"$scrub_nl"'`)
}
