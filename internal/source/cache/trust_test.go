package cache

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
)

func TestALockfileThatIsCostlyToReadIsRefused(t *testing.T) {
	var keys strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&keys, "k%d = 1\n", i)
	}
	for _, c := range []struct{ kind, text, why string }{
		{"cargo", keys.String() + "[[package]]\nname = 'a'\n", "too many"},
		{"npm", `{"lockfileVersion": 3, "x": [` + strings.Repeat("0,", maxLockValues) + `0]}`, "too many"},
		{"go", "example.com" + strings.Repeat("/a", 100) + " v1.0.0 " + moduleHash, "too long"},
		{"go", "example.com/" + strings.Repeat("a", 2000) + " v1.0.0 " + moduleHash, "too long"},
	} {
		if _, err := read(t, c.kind, c.text, maxLockfileBytes); err == nil || !strings.Contains(err.Error(), c.why) {
			t.Errorf("%s, %.40q: %v", c.kind, c.text, err)
		}
	}
	if entry := fromManifest([]byte(keys.String()+"[package]\nname = 'a'\n"), ""); entry != "" {
		t.Errorf("a crate's manifest was decoded: %s", entry)
	}
}

func TestOnePackageHasFewDigests(t *testing.T) {
	var text strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&text, "[[package]]\nname = 'a'\nversion = '1.0.0'\nsource = 's'\nchecksum = '%x'\n", sha256.Sum256(fmt.Append(nil, i)))
	}
	if sums, err := read(t, "cargo", text.String(), maxLockfileBytes); err != nil || len(sums["a 1.0.0 s"]) != maxDigests {
		t.Errorf("%d digests, %v", len(sums["a 1.0.0 s"]), err)
	}
}

func TestOlderCheckoutsGiveWayToALargeOne(t *testing.T) {
	large, small := Sums{strings.Repeat("a", maxPinned-10): {"1"}}, Sums{"small": {"1"}}
	if kept := newestThatFit([]Sums{small, large, small, small}); len(kept) != 2 {
		t.Errorf("%d are kept", len(kept))
	}
}
