package layer

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	planFile    = "plan.json"
	planVersion = 2
	// The plan has this name once the layers have been read for the last time. A rename needs no room.
	readPlanFile = "plan.read.json"
	// A view has this file until it is first mounted.
	unmountedFile = "unmounted"
)

// Name is that of the view's folder.
func (p *Plan) Name() string { return filepath.Base(p.Folder) }

func (p *Plan) part(layer int, name string) string {
	return filepath.Join(p.Folder, strconv.Itoa(layer), name)
}

// Upper returns the folder that holds what the task has written in a layer.
func (p *Plan) Upper(layer int) string { return p.part(layer, "upper") }

// OutputFolder returns where $SCRUB_OUTPUT really lies.
func (p *Plan) OutputFolder() string { return filepath.Join(p.Folder, "output") }

// Make creates a view's folders, under a new name in parent.
func (p *Plan) Make(parent string, user *account.User, kept Kept) error {
	name := strings.ToLower(rand.Text()[:12])
	p.Version, p.Folder = planVersion, filepath.Join(parent, name)
	i := slices.IndexFunc([]string{"/var/tmp", "/tmp"}, func(path string) bool { return p.Around(path) != nil })
	if i < 0 {
		return fault.New("add /tmp to shared in the policy", "there is no place for $SCRUB_OUTPUT")
	}
	p.Output = []string{"/var/tmp", "/tmp"}[i] + "/scrub-output-" + name
	loose := p.openWindows(kept)
	err := os.MkdirAll(p.OutputFolder(), 0o700)
	if err == nil && !user.IsCaller() {
		err = os.Chown(p.OutputFolder(), int(user.UID), int(user.GID))
	}
	for i := 0; i < len(p.Layers) && err == nil; i++ {
		err = p.makeLayer(i)
	}
	if err == nil {
		err = errors.Join(p.fillUppers(loose, kept.Apart), os.WriteFile(filepath.Join(p.Folder, unmountedFile), nil, 0o600))
	}
	if err != nil {
		return err
	}
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return atomicfile.WriteNoSync(filepath.Join(p.Folder, planFile), 0o600, text)
}

func (p *Plan) makeLayer(i int) error {
	for _, name := range []string{"upper", "work", "view"} {
		if err := os.MkdirAll(p.part(i, name), 0o700); err != nil {
			return err
		}
	}
	return mirror(p.Layers[i].Path, p.Upper(i))
}

// mirror gives an upper folder the attributes of the one that it lies over.
func mirror(from, to string) error {
	lower, err := os.Open(from)
	if errors.Is(err, fs.ErrPermission) { // a drop box, which starts empty
		return nil
	} else if err != nil {
		return err
	}
	defer lower.Close()
	upper, err := os.Open(to)
	if err != nil {
		return err
	}
	defer upper.Close()
	if err := tree.Mirror(int(lower.Fd()), int(upper.Fd())); err != nil {
		return fmt.Errorf("give the layer the attributes of %s: %w", lower.Name(), err)
	}
	return nil
}

// Load reads the plan in a view's folder.
func Load(folder string) (*Plan, error) {
	p := &Plan{Folder: folder}
	text, err := os.ReadFile(p.File())
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, p); err != nil {
		return nil, fmt.Errorf("the plan in %s is damaged: %w", folder, err)
	}
	if p.Version < 1 || p.Version > planVersion {
		return nil, fault.New("upgrade scrub", "the plan in %s has version %d", folder, p.Version)
	}
	p.loadWarm()
	return p, nil
}

// Made returns when the view was made, by the disk's clock, or 0.
func (p *Plan) Made() int64 {
	var stat unix.Stat_t
	_ = unix.Stat(p.File(), &stat) // it stays zero
	return stat.Mtim.Nano()
}

func (p *Plan) has(name string) bool {
	_, err := os.Lstat(filepath.Join(p.Folder, name))
	return err == nil
}

// File returns where the plan is stored.
func (p *Plan) File() string {
	if p.IsRead() {
		return filepath.Join(p.Folder, readPlanFile)
	}
	return filepath.Join(p.Folder, planFile)
}

// WasMounted reports whether the layers can hold anything of a task's.
func (p *Plan) WasMounted() bool { return !p.has(unmountedFile) }

// MarkRead records that the layers are about to be taken apart, and must never be mounted again.
func (p *Plan) MarkRead() error {
	return step.Do(func() error { return os.Rename(p.File(), filepath.Join(p.Folder, readPlanFile)) })
}

// IsRead reports whether MarkRead has been called.
func (p *Plan) IsRead() bool { return p.has(readPlanFile) }

// Scratch returns the folders of the view that hold nothing which is not in its upper ones, or saved.
func (p *Plan) Scratch() []string {
	folders := []string{p.OutputFolder(), p.Pinned(), p.DaemonNotes(), filepath.Join(p.Folder, socketFile)}
	for i := range p.Layers {
		folders = append(folders, p.part(i, "work"))
	}
	return folders
}

// InUpper returns where the task's own version of a path would lie, or "" if it is in no layer.
func (p *Plan) InUpper(path string) string {
	l := p.Around(path)
	if l == nil {
		return ""
	}
	return p.inUpper(slices.Index(p.Layers, *l), path)
}
