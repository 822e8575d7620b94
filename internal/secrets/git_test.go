package secrets

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"testing"
)

func TestAMatchThatIsLowInACheckoutIsLowInItsObjects(t *testing.T) {
	deflated := func(text string) []byte {
		var out bytes.Buffer
		w := zlib.NewWriter(&out)
		_, _ = w.Write([]byte(text)) // a buffer takes all
		_ = w.Close()
		return out.Bytes()
	}
	secret := letters(1, 32)
	weak := "cipher_key = \"" + secret + "\"\n"
	for text, want := range map[string]Confidence{
		weak:                                    Possible,
		"get('https://ci:opensesame@host/a')\n": Possible,
		"Run:\n```sh\nexport CIPHER_KEY=" + secret + "\n```\n": Possible,
		"CIPHER_KEY=" + secret + "\n":                          Likely,
		"#!/bin/sh\n" + weak:                                   Likely,
		"\tapi_key = \"" + secret + "\"\n":                     Likely,
		"// " + token(1):                                       Certain,
	} {
		const blobInPack = "PACK\x00\x00\x00\x02\x00\x00\x00\x01\x30"
		for name, data := range map[string][]byte{
			".git/objects/ab/" + hexDigits(1, 38): deflated(fmt.Sprintf("blob %d\x00%s", len(text), text)),
			".git/objects/pack/a.pack":            append([]byte(blobInPack), deflated(text)...),
		} {
			hits, err := scanner(t, Config{}).Text(name, data)
			if err != nil || len(hits) != 1 || hits[0].Confidence != want {
				t.Errorf("%s, %q: got %+v, %v; want confidence %d", name, text, hits, err, want)
			}
		}
	}
	hits, err := scanner(t, Config{}).Text("settings.z", deflated(weak))
	if err != nil || len(hits) != 1 || hits[0].Confidence != Likely {
		t.Errorf("what is no object of git's: got %+v, %v", hits, err)
	}
}
