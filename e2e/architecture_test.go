package e2e_test

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/scrub/scrub/"

// rowsOfArchitecture returns the row of each folder that the table of packages names.
func rowsOfArchitecture(t *testing.T) map[string]int {
	text, err := os.ReadFile("../ARCHITECTURE.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(text), "| Package | Job |\n")
	table, _, _ = strings.Cut(table, "\n\n")
	quoted := regexp.MustCompile("`([^`]+)`")
	rows := map[string]int{}
	for i, row := range strings.Split(table, "\n") {
		for _, name := range quoted.FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
			folder, atTop := strings.CutPrefix(name[1], "/")
			if !atTop {
				folder = "internal/" + folder
			}
			if _, err := os.Stat("../" + folder); err != nil {
				t.Errorf("the table names what is not there: %v", err)
			}
			rows[folder] = i
		}
	}
	return rows
}

func TestImportsRunDownTheTableOfPackages(t *testing.T) {
	rows := rowsOfArchitecture(t)
	rowOf := func(pkg string) int {
		for folder := strings.TrimPrefix(pkg, module); folder != "."; folder = path.Dir(folder) {
			if row, ok := rows[folder]; ok {
				return row
			}
		}
		t.Fatalf("ARCHITECTURE.md lacks %s", pkg)
		return 0
	}
	list := exec.Command("go", "list", "-f", `{{if .GoFiles}}{{.ImportPath}} {{join .Imports " "}}{{end}}`, "./...")
	list.Dir = ".."
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		names := strings.Fields(line)
		row := rowOf(names[0])
		for _, imported := range names[1:] {
			if strings.HasPrefix(imported, module) && rowOf(imported) < row {
				t.Errorf("%s imports %s, which is above it", names[0], imported)
			}
		}
	}
}
