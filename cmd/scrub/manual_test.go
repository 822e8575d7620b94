package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// eachText calls visit with the project's files of a kind, tests and their data aside.
func eachText(t *testing.T, extensions []string, visit func(path, text string)) {
	err := filepath.WalkDir("../..", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains([]string{".git", "bin", "dist", "testdata"}, d.Name()):
			if d.IsDir() {
				return fs.SkipDir
			}
		case slices.Contains(extensions, filepath.Ext(path)) && !strings.HasSuffix(path, "_test.go"):
			text, err := os.ReadFile(path)
			visit(path, string(text))
			return err
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryCommandThatAHintOrAPageNamesExists(t *testing.T) {
	mention := regexp.MustCompile("(?:`|sudo )scrub((?: (?:--)?[a-z][a-z-]*)+)")
	seen := 0
	eachText(t, []string{".md", ".go"}, func(path, text string) {
		for _, found := range mention.FindAllStringSubmatch(text, -1) {
			seen++
			words := strings.Fields(found[1])
			root := newRoot()
			root.InitDefaultCompletionCmd()
			root.InitDefaultVersionFlag()
			cmd, rest, _ := root.Find(words)
			cmd.InitDefaultHelpFlag()
			if cmd.HasSubCommands() && len(rest) > 0 && !strings.HasPrefix(rest[0], "--") {
				t.Errorf("%s names `scrub%s`, which is no command", path, found[1])
			}
			for _, word := range rest {
				if flag, ok := strings.CutPrefix(word, "--"); ok && cmd.Flag(flag) == nil {
					t.Errorf("%s names `scrub%s`, which has no %s", path, found[1], word)
				}
			}
		}
	})
	if seen == 0 {
		t.Error("no command was found")
	}
}

func TestEveryFlagIsNamedInAPage(t *testing.T) {
	mention, named := regexp.MustCompile(`--[a-z][a-z-]*`), map[string]bool{}
	eachText(t, []string{".md"}, func(path, text string) {
		if strings.HasPrefix(path, "../../docs/") {
			for _, flag := range mention.FindAllString(text, -1) {
				named[flag] = true
			}
		}
	})
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Hidden {
			return
		}
		for usage := range strings.Lines(cmd.LocalFlags().FlagUsages()) { // it leaves the hidden ones out
			if flag := mention.FindString(usage); flag != "" && !named[flag] {
				t.Errorf("no page under docs names %s of `%s`", flag, cmd.CommandPath())
			}
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(newRoot())
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	link, unspoken := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`[^a-z0-9 _-]`)
	eachText(t, []string{".md"}, func(path, text string) {
		for _, found := range link.FindAllStringSubmatch(text, -1) {
			target := path
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(path), found[1])
			}
			_, err := os.Stat(target)
			page, _ := os.ReadFile(target) // a folder has no headings
			names := func(line string) bool {
				return line[0] == '#' && strings.Join(strings.Fields(unspoken.ReplaceAllString(strings.ToLower(line), "")), "-") == found[2]
			}
			if err != nil || found[2] != "" && !slices.ContainsFunc(slices.Collect(strings.Lines(string(page))), names) {
				t.Errorf("%s links to %s, which is not there", path, found[0])
			}
		}
	})
}
