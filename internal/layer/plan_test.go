package layer

import (
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
)

// plainMachine has one disk, a workspace, and /tmp as its only temp folder.
func plainMachine() Facts {
	folders := strings.Fields("/ /tmp /tmp/agent /work /work/sub /work/sub/deep /work/input /opt /opt/kept /var/log")
	there := func(path string) bool { return slices.Contains(folders, path) }
	return Facts{
		Roots:  []tree.Root{{Path: "/work", Zone: tree.Restore}, {Path: "/tmp", Zone: tree.Shared}},
		Mounts: []*mounts.Mount{{Mountpoint: "/"}},
		Kept:   func(string) bool { return false }, IsFolder: there, Exists: there, Readable: there,
	}
}

// drawing names each layer, and then each window.
func drawing(p *Plan) string {
	var words []string
	for _, l := range p.Layers {
		words = append(words, map[bool]string{false: "over:", true: "empty:"}[l.Empty]+l.Path)
	}
	for _, w := range p.Windows {
		words = append(words, map[bool]string{false: "ro:", true: "rw:"}[w.Writable]+w.Path)
	}
	return strings.Join(words, " ")
}

func TestDraw(t *testing.T) {
	type change = func(*Facts)
	root := func(path string, zone tree.Zone) change {
		return func(f *Facts) { f.Roots = append(f.Roots, tree.Root{Path: path, Zone: zone}) }
	}
	mount := func(point, kind string) change {
		return func(f *Facts) { f.Mounts = append(f.Mounts, &mounts.Mount{Mountpoint: point, FSType: kind}) }
	}
	lasting := func(glob string) change { return func(f *Facts) { f.Lasting = append(f.Lasting, glob) } }
	keptMount := func(point string) change {
		return func(f *Facts) { f.Kept = func(path string) bool { return path == point } }
	}
	input := func(f *Facts) { f.ReadOnly = []string{"/work/input", "/opt"} }
	unreadable := func(f *Facts) { f.Readable = func(path string) bool { return path != "/work" } }
	unrecorded := func(f *Facts) { f.Unrecorded = []string{"/var/log"} }
	const plain = "empty:/tmp over:/work"
	for name, c := range map[string]struct {
		changes []change
		want    string
	}{
		"a plain machine":                {nil, plain},
		"a root that is not there":       {[]change{root("/gone", tree.Restore)}, plain},
		"a root in a root":               {[]change{root("/work/sub", tree.Restore)}, plain},
		"a root on a disk of its own":    {[]change{root("/work/sub", tree.Restore), mount("/work/sub", "ext4")}, plain + " over:/work/sub"},
		"a root in a temp folder":        {[]change{root("/tmp/agent", tree.Restore)}, "empty:/tmp over:/tmp/agent over:/work"},
		"a root that takes no overlay":   {[]change{root("/opt", tree.Shared), mount("/opt", "hugetlbfs")}, plain},
		"a root that cannot be read":     {[]change{unreadable}, "empty:/tmp empty:/work"},
		"the whole system":               {[]change{root("/", tree.Restore), mount("/proc", "proc")}, "over:/ empty:/tmp ro:/proc"},
		"the system's own folder":        {[]change{unrecorded}, "empty:/tmp over:/var/log over:/work"},
		"a guard in a root":              {[]change{root("/work/sub", tree.Guard)}, plain + " ro:/work/sub"},
		"a guard elsewhere":              {[]change{root("/opt", tree.Guard)}, plain},
		"a root in a guard in a root":    {[]change{root("/work/sub", tree.Guard), root("/work/sub/deep", tree.Restore)}, plain + " over:/work/sub/deep ro:/work/sub"},
		"inputs":                         {[]change{input}, plain + " ro:/work/input"},
		"a mount in a root":              {[]change{mount("/work/sub", "ext4"), mount("/work/sub/deep", "ext4")}, plain + " ro:/work/sub"},
		"a mount in a temp folder":       {[]change{mount("/tmp/agent", "ext4")}, plain},
		"a kept mount":                   {[]change{mount("/opt", "ext4"), keptMount("/opt"), lasting("/opt/**")}, plain + " rw:/opt"},
		"the machine's root, kept":       {[]change{keptMount("/")}, plain},
		"a keep in a root":               {[]change{lasting("/work/sub/**")}, plain},
		"a keep in no root":              {[]change{lasting("/opt/kept/**")}, "over:/opt/kept " + plain},
		"a keep that is yet to be made":  {[]change{lasting("/opt/new/**")}, "over:/opt " + plain},
		"a keep with nothing above it":   {[]change{lasting("/new/**")}, plain},
		"a keep in a temp folder":        {[]change{lasting("/tmp/*.log")}, "over:/tmp over:/work"},
		"a keep that may match anywhere": {[]change{lasting("/**/*.log")}, "over:/tmp over:/work"},
		"a keep in a temp folder's root": {[]change{root("/tmp/agent", tree.Restore), lasting("/tmp/agent/*.log")}, "empty:/tmp over:/tmp/agent over:/work"},
	} {
		facts := plainMachine()
		for _, change := range c.changes {
			change(&facts)
		}
		if got := drawing(Draw(facts)); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestAnEmptyLayerShowsOnlyItselfAndItsWindows(t *testing.T) {
	p := &Plan{Layers: []Layer{{"/tmp", true}, {"/tmp/agent", false}, {"/work", false}}, Windows: []Window{{Path: "/tmp/input"}}}
	for path, want := range map[string]bool{
		"/etc": true, "/work/x": true, "/tmp": true, "/tmp/agent/x": true, "/tmp/input/x": true, "/tmp2/x": true,
		"/tmp/x": false, "/tmp/agents": false, "/tmp/inputs": false,
	} {
		if got := p.Shows(path); got != want {
			t.Errorf("%s: %v", path, got)
		}
	}
}
