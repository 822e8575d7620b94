package gitlabfile

import (
	"strings"
	"testing"
	"time"
)

const byHand = `# The only one.
[[runners]]
name = 'one'
id = 7
token = 'first'
token_obtained_at = 2030-01-01T00:00:00Z
token_expires_at = 2030-01-09T00:00:00Z
executor = 'custom'
unhealthy_interval = '1h'
custom = {run_exec = '/run.sh'}
`

// byRunner is byHand as the runner saves it after a rotation.
const byRunner = `concurrent = 1
check_interval = 0
connection_max_age = "15m0s"
shutdown_timeout = 0

[session_server]
  session_timeout = 1800

[[runners]]
  name = "one"
  url = ""
  id = 7
  token = "second"
  token_obtained_at = 2030-01-07T00:00:00Z
  token_expires_at = 2030-01-15T00:00:00Z
  executor = "custom"
  unhealthy_interval = "1h0m0s"
  [runners.cache]
    MaxUploadedArchiveSize = 0
    [runners.cache.s3]
  [runners.custom]
    run_exec = "/run.sh"
`

func TestOnlyARotationIsKept(t *testing.T) {
	const rotated = `# The only one.
[[runners]]
  token = 'second'
  token_expires_at = 2030-01-15T00:00:00Z
  token_obtained_at = 2030-01-07T00:00:00Z
name = 'one'
id = 7
executor = 'custom'
unhealthy_interval = '1h'
custom = {run_exec = '/run.sh'}
`
	edit := func(from, to string) string { return strings.Replace(byRunner, from, to, 1) }
	lasting := strings.Replace(byHand, "2030-01-09", "0001-01-01", 1)
	for _, c := range []struct {
		name, earlier, later string
		day                  int
		want                 string
		alone                bool
	}{
		{"a rotation", byHand, byRunner, 7, rotated, true},
		{"with a variable", byHand, edit("id = 7", "id = 7\nenvironment = ['A=b']"), 7, rotated, false},
		{"with another default", byHand, edit("1800", "5"), 7, rotated, false},
		{"with a runner before it", byHand, edit("[[runners]]", "[[runners]]\nid = 8\ntoken = 'third'\n[[runners]]"), 7, rotated, false},
		{"too early", byHand, byRunner, 2, byHand, false},
		{"no expiry", lasting, byRunner, 7, lasting, false},
		{"another runner", byHand, edit("id = 7", "id = 8"), 7, byHand, false},
		{"the expiry alone", byHand, edit("second", "first"), 7, byHand, false},
		{"no token", byHand, edit("second", "$HOME"), 7, byHand, false},
		{"damaged", byHand, byRunner + "[", 7, byHand, false},
		{"emptied", byHand, "", 7, byHand, false},
	} {
		got, alone := KeepRotation([]byte(c.earlier), []byte(c.later), time.Date(2030, 1, c.day, 1, 0, 0, 0, time.UTC))
		if string(got) != c.want || alone != c.alone {
			t.Errorf("%s: alone is %t, with\n%s", c.name, alone, got)
		}
	}
}
