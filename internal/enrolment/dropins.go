package enrolment

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

const mostDropIns = 32

// DropInFolder returns the folder whose .toml files add to a policy's.
func DropInFolder(policyFile string) string { return strings.TrimSuffix(policyFile, ".toml") + ".d" }

// WithDropIns parses the text of the site's policy, and its drop-ins in order of name.
func (s Site) WithDropIns(text []byte) (*rules.Policy, error) {
	dropIns, err := s.dropIns()
	if err != nil {
		return nil, err
	}
	return rules.Merge(rules.File{Name: s.PolicyFile, Text: text}, dropIns...)
}

func (s Site) dropIns() ([]rules.File, error) {
	folder := DropInFolder(s.PolicyFile)
	entries, err := os.ReadDir(folder + "/") // the slash keeps a pipe from being opened
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err := cmp.Or(err, s.checkNotTaskWritable(folder, Resolved(folder))); err != nil {
		return nil, err
	}
	var dropIns []rules.File
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if filepath.Ext(path) != ".toml" || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if len(dropIns) == mostDropIns {
			return nil, fault.New("merge some of them", "%s has more than %d drop-ins", folder, mostDropIns)
		}
		if err := s.checkNotTaskWritable(Resolved(path)); err != nil {
			return nil, err
		}
		more, err := PolicyText(path)
		if err != nil { // not wrapped, or it would pass for a policy that is missing
			return nil, fault.New("make it a readable file, or remove it", "cannot read a drop-in: %s", err.Error())
		}
		dropIns = append(dropIns, rules.File{Name: path, Text: more})
	}
	return dropIns, nil
}
