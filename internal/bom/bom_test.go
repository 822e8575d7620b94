package bom

import "testing"

func TestDecode(t *testing.T) {
	for data, want := range map[string]string{
		"":                      "",
		"a":                     "a",
		"\ufeffa\xff\ufeff":     "a\xff\ufeff",
		"\xef\xbb":              "\xef\xbb",
		"a\xff\xfe\x00":         "a\xff\xfe\x00",
		"\xff\xfea\x00\xe9\x00": "aé",
		"\xfe\xff\x00a\x00\xe9": "aé",
		"\xff\xfea\x00b":        "a\ufffd",
	} {
		if got := string(Decode([]byte(data))); got != want {
			t.Errorf("%q: got %q, want %q", data, got, want)
		}
	}
}
