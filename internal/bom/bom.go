// Package bom reads text that an editor may have saved with a byte order mark.
package bom

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a copy of data without its byte order mark, and as UTF-8 if the
// mark says UTF-16. Any other bytes stay as they are, valid or not.
func Decode(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // bad UTF-16 becomes U+FFFD
	return text
}
