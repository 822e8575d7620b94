package secrets

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// realXZ packs text with the xz program.
func realXZ(t *testing.T, text string, flags ...string) string {
	t.Helper()
	cmd := exec.Command("xz", append([]string{"-0"}, flags...)...)
	if cmd.Err != nil {
		boxtest.Skip(t, "xz is not installed")
	}
	cmd.Stdin = strings.NewReader(text)
	return string(must(cmd.Output()))
}

func TestEachLayoutOfXZIsRead(t *testing.T) {
	text := squeezable(1)
	head, tail := text[:len(text)-20], text[len(text)-20:]
	for why, data := range map[string]string{
		"no check":             realXZ(t, text, "--check=none"),
		"CRC32":                realXZ(t, text, "--check=crc32"),
		"CRC64":                realXZ(t, text, "--check=crc64"),
		"SHA-256":              realXZ(t, text, "--check=sha256"),
		"blocks":               realXZ(t, text, "--block-size=611"),
		"blocks with sizes":    realXZ(t, text, "--block-size=611", "-T2"),
		"streams with padding": realXZ(t, head) + realXZ(t, "") + "\x00\x00\x00\x00" + realXZ(t, tail) + "\x00\x00\x00\x00",
	} {
		if got := found(t, scanner(t, Config{}), "a.txt", data); got != "github-pat:2" {
			t.Errorf("%s: found %q", why, got)
		}
	}
}

func requireOpaque(t *testing.T, s *Scanner, data, want string) {
	t.Helper()
	_, err := s.Text("a", []byte(data))
	if _, ok := errors.AsType[Opaque](err); !ok || !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got %v, want %q", data, err, want)
	}
}

func TestXZThatCannotBeReadInFullIsOpaque(t *testing.T) {
	s, whole := scanner(t, Config{}), realXZ(t, squeezable(1))
	for size := len(xzMagic); size < len(whole); size++ {
		requireOpaque(t, s, whole[:size], "xz data is damaged")
	}
	requireOpaque(t, s, whole+"trailing text", "xz data is damaged")
	stored := realXZ(t, "abc") // too short to be squeezed, so only the checksum shows an edit
	requireOpaque(t, s, strings.Replace(stored, "abc", "abd", 1), "xz data is damaged")
	requireOpaque(t, s, realXZ(t, "abc", "--x86", "--lzma2=preset=0"), "BCJ")
}

func TestXZCannotAskForAHugeWindow(t *testing.T) {
	const headerAt, headerSize = 12, 12
	s, plain := scanner(t, Config{}), realXZ(t, "abc", "-T1")
	withWindow := func(code byte) string {
		data := []byte(plain)
		header := data[headerAt : headerAt+headerSize]
		header[4] = code
		binary.LittleEndian.PutUint32(header[8:], crc32.ChecksumIEEE(header[:8]))
		return string(data)
	}
	const exactlyTheBound, fourGiB = 30, 40
	if _, err := s.Text("a", []byte(withWindow(exactlyTheBound))); err != nil {
		t.Error(err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, data := range []string{withWindow(exactlyTheBound + 1), withWindow(fourGiB), plain + withWindow(fourGiB)} {
		requireOpaque(t, s, data, "window of more than 128 MiB")
	}
	runtime.ReadMemStats(&after)
	if taken := after.TotalAlloc - before.TotalAlloc; taken > maxWindow/2 {
		t.Errorf("refusing took %d bytes", taken)
	}
}
