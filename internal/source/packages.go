package source

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

const maxFileList = 16 << 20

var installed = plainRule("installed-package", rules.Package, rules.Medium, "Later tasks may run or load what it installed.")

// byPackage folds the files of each package that was installed, upgraded or
// removed into one finding. A package's list of files is the task's word, so it
// only decides how findings are shown, and never folds away a serious one.
func (s *subject) byPackage(residue *fileFindings) *fileFindings {
	owners, changes := map[string]string{}, map[string]audit.Change{}
	for i, r := range residue.Findings {
		if r.Within != "" {
			continue
		}
		if name, files := s.packageAt(&residue.Changes[i][0]); name != "" {
			changes[name] = r.Change
			for _, file := range files {
				owners[file] = name
			}
		}
	}
	folded := &fileFindings{}
	at := map[string]int{}
	for i, r := range residue.Findings {
		name := ownerOf(owners, r.Name)
		if name == "" || r.Within != "" || r.Severity.Rank() >= rules.High.Rank() && r.Rule != inSettings.ID {
			folded.add(r, residue.Changes[i])
			continue
		}
		if _, ok := at[name]; !ok {
			at[name] = len(folded.Findings)
			folded.add(verdict.Explain(audit.Finding{Surface: audit.File, Name: name, Change: changes[name]}, installed), nil)
		}
		folded.Changes[at[name]] = append(folded.Changes[at[name]], residue.Changes[i]...)
		whole := &folded.Findings[at[name]]
		whole.Files, whole.Bytes, whole.Identity = whole.Files+max(r.Files, 1), whole.Bytes+r.Bytes, max(whole.Identity, r.Identity)
	}
	return folded
}

// ownerOf allows for lists that name /bin where the files are in /usr/bin, and
// for the files that dpkg keeps beside a list.
func ownerOf(owners map[string]string, abs string) string {
	for _, name := range []string{abs, strings.TrimPrefix(abs, "/usr"), strings.TrimSuffix(abs, path.Ext(abs)) + ".*"} {
		if owner := owners[name]; owner != "" {
			return owner
		}
	}
	return ""
}

// packageAt names the package that a changed path is the record of, if any,
// and lists its paths.
func (s *subject) packageAt(c *tree.Change) (name string, files []string) {
	folder, base := path.Dir(c.Path), path.Base(c.Path)
	switch {
	case folder == "/var/lib/dpkg/info" && path.Ext(base) == ".list":
		name, _, _ = strings.Cut(strings.TrimSuffix(base, ".list"), ":")
		return "dpkg package " + name, append(s.lines(c.Root, c.Path), strings.TrimSuffix(c.Path, "list")+"*")
	case path.Ext(base) == ".dist-info" && strings.HasSuffix(folder, "-packages"):
		for _, line := range s.lines(c.Root, c.Path+"/RECORD") {
			file, _, _ := strings.Cut(line, ",")
			top, _, _ := strings.Cut(file, "/")
			files = append(files, path.Join(folder, file), path.Join(folder, strings.Trim(top, ".")))
		}
		return "pip package " + strings.TrimSuffix(base, ".dist-info"), append(slices.DeleteFunc(files, func(f string) bool { return f == folder }), c.Path)
	case strings.HasSuffix(folder, "/lib/node_modules"), strings.HasSuffix(path.Dir(folder), "/lib/node_modules") && path.Base(folder)[0] == '@':
		_, name, _ = strings.Cut(c.Path, "/lib/node_modules/")
		return "npm package " + name, []string{c.Path}
	}
	return "", nil
}

// lines returns those of a file as it is now and as it was recorded.
func (s *subject) lines(root *tree.Root, abs string) []string {
	text, _ := root.Find(abs).Content(s.Store, maxFileList) // either may be missing
	if f, err := tree.OpenFile(abs); err == nil {
		defer f.Close()
		now, _ := io.ReadAll(io.LimitReader(f, maxFileList))
		text = slices.Concat(text, []byte("\n"), now)
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}
