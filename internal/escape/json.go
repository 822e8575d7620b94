package escape

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON writes a value and a line end: on one line, if indent is "". JSON allows raw
// characters that a terminal or a CI runner acts on, such as U+202E and the "##" of
// a workflow command. They occur only in strings, so they become \u escapes without
// a change to any value.
func JSON[T any](w io.Writer, value T, indent string) error {
	var plain, safe bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for text := plain.Bytes(); len(text) > 0; {
		r, size := utf8.DecodeRune(text)
		if r > '~' && !visible(r) || bytes.HasPrefix(text, []byte("##")) {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&safe, `\u%04x`, unit)
			}
		} else {
			safe.Write(text[:size])
		}
		text = text[size:]
	}
	_, err := safe.WriteTo(w)
	return err
}

func visible(r rune) bool {
	return unicode.IsPrint(r) && !unicode.Is(unicode.Other_Default_Ignorable_Code_Point, r)
}
