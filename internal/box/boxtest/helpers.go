package boxtest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

var (
	helperName = regexp.MustCompile(`^scrub-(trash|sift|tidy)\x00`)
	liveStat   = regexp.MustCompile(`\) [^ZX] [^)]*$`)
)

// AwaitHelpers returns once the processes that scrub leaves to work in the background have ended.
// They run only while nothing else wants to, so it is patient.
func (m *Machine) AwaitHelpers() {
	m.T.Helper()
	if err := awaitHelpers(); err != nil {
		m.T.Fatal(err)
	}
}

// awaitHelpersForScript is the program behind `await-helpers`.
func awaitHelpersForScript() int {
	if err := awaitHelpers(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func awaitHelpers() error {
	deadline := time.Now().Add(10 * time.Minute)
	for {
		processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is sound
		i := slices.IndexFunc(processes, mayBeHelper)
		if i < 0 {
			return nil
		}
		if time.Now().After(deadline) {
			stat, _ := os.ReadFile(processes[i] + "/stat")
			return fmt.Errorf("a helper has not ended: %s", stat)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// mayBeHelper counts a process without arguments, since each has none for a moment as it starts and as it ends.
func mayBeHelper(process string) bool {
	arguments, err := os.ReadFile(process + "/cmdline")
	stat, _ := os.ReadFile(process + "/stat") // empty once it has gone
	return err == nil && liveStat.Match(stat) && (len(arguments) == 0 || helperName.Match(arguments))
}
