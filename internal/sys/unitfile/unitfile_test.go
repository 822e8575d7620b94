package unitfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAUnitIsReadAsSystemdReadsIt(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"lib/a@.service":             "[Service]\nUser=hidden\nGroup=hidden\n",
		"etc/a@.service":             "\ufeff[Service]\r\nUser = ci-%i\r\nEnvironment=GONE=1\r\nExecStart=/bin/old\r\n",
		"lib/a@.service.d/1.conf":    "Environment=\nEnvironment=\"PROXY=http://u:100%%@p\" 'TWO=a b' \\\n# a remark\n  PLAIN=1 junk\n",
		"lib/a@.service.d/2.conf":    "Environment=HIDDEN=1\n",
		"etc/a@one.service.d/2.conf": "EnvironmentFile=-DIR/absent\nEnvironmentFile=DIR/vars\nExecStart=\nExecStart=-/bin/new \"run\" $TWO --at=${PLAIN} a\\x20b\n",
		"vars":                       "# NOT=1\nPLAIN=2\nQUOTED=\"x y\"\nBARE=it's\\\n so\nLINES='a\nb'\nDROPPED=1\n",
		"lib/service.d/0.conf":       "UnsetEnvironment=DROPPED\nWorkingDirectory=%E/%p\n",
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "DIR", dir)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	folders := []string{dir + "/etc", dir + "/lib"}
	unit := readIn(folders, "a@one.service")
	if user, group := unit.Last("User"), unit.Last("Group"); user != "ci-one" || group != "" {
		t.Errorf("the user is %q, and the group %q", user, group)
	}
	want := []string{"PROXY=http://u:100%@p", "TWO=a b", "PLAIN=1", "PLAIN=2", "QUOTED=x y", "BARE=it's so", "LINES=a\nb"}
	if got := unit.Last("WorkingDirectory"); got != "/etc/a" {
		t.Errorf("the folder is %q", got)
	}
	if got := unit.Environ(); !slices.Equal(got, want) {
		t.Errorf("the variables are %q", got)
	}
	if got := unit.Command(); !slices.Equal(got, []string{"/bin/new", "run", "a", "b", "--at=2", "a b"}) {
		t.Errorf("the command is %q", got)
	}
	if absent := readIn(folders, "b.service"); len(absent) > 0 {
		t.Errorf("a unit that does not exist has %q", absent)
	}
}
