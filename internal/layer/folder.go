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
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	planFile    = "plan.json"
	planVersion = 1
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
func (p *Plan) Make(parent string, user *account.User) error {
	name := strings.ToLower(rand.Text()[:12])
	p.Version, p.Folder = planVersion, filepath.Join(parent, name)
	i := slices.IndexFunc([]string{"/var/tmp", "/tmp"}, func(path string) bool { return p.Around(path) != nil })
	if i < 0 {
		return fault.New("add /tmp to shared in the policy", "there is no place for $SCRUB_OUTPUT")
	}
	p.Output = []string{"/var/tmp", "/tmp"}[i] + "/scrub-output-" + name
	err := os.MkdirAll(p.OutputFolder(), 0o700)
	if err == nil && !user.IsCaller() {
		err = os.Chown(p.OutputFolder(), int(user.UID), int(user.GID))
	}
	for i := 0; i < len(p.Layers) && err == nil; i++ {
		err = p.makeLayer(i)
	}
	if err != nil {
		return err
	}
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(p.Folder, planFile), text, 0o600)
}

func (p *Plan) makeLayer(i int) error {
	for _, name := range []string{"upper", "work", "view"} {
		if err := os.MkdirAll(p.part(i, name), 0o700); err != nil {
			return err
		}
	}
	lower, err := os.Open(p.Layers[i].Path)
	if errors.Is(err, fs.ErrPermission) { // a drop box, which starts empty
		return nil
	} else if err != nil {
		return err
	}
	defer lower.Close()
	upper, err := os.Open(p.Upper(i))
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
	text, err := os.ReadFile(filepath.Join(folder, planFile))
	if err != nil {
		return nil, err
	}
	p := &Plan{Folder: folder}
	if err := json.Unmarshal(text, p); err != nil {
		return nil, fmt.Errorf("the plan in %s is damaged: %w", folder, err)
	}
	if p.Version != planVersion {
		return nil, fault.New("upgrade scrub", "the plan in %s has version %d", folder, p.Version)
	}
	return p, nil
}

// Made returns when the view was made, by the disk's clock, or 0.
func (p *Plan) Made() int64 {
	var stat unix.Stat_t
	_ = unix.Stat(filepath.Join(p.Folder, planFile), &stat) // it stays zero
	return stat.Mtim.Nano()
}

// ErrInUse means that a command is running in a view.
var ErrInUse = fault.New("wait for it to end", "a command is running in that task's view")

// Use claims a view until release, or the end of this process. Two overlays on one
// upper folder would corrupt it.
func Use(folder string) (release func(), err error) {
	f, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		f.Close()
		return nil, ErrInUse
	}
	return func() { f.Close() }, nil
}

// InUse reports whether any process has claimed a view.
func InUse(folder string) bool {
	release, err := Use(folder)
	if err == nil {
		release()
	}
	return errors.Is(err, ErrInUse)
}
