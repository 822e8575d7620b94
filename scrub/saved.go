package scrub

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/saved"
)

// SavedStore is what tasks have handed on to later ones.
type SavedStore struct {
	Versions []SavedVersion `json:"versions"`
	// Bytes is what counts against Cap. Bundles do not, and take BundleBytes.
	Bytes       int64 `json:"bytes"`
	Cap         int64 `json:"cap"`
	BundleBytes int64 `json:"bundle_bytes"`
}

// SavedVersion is one that a task can be given.
type SavedVersion struct {
	ID     string       `json:"id"`   // the same for all versions of one thing
	Kind   string       `json:"kind"` // warm, images, bundle or snapshot
	Name   string       `json:"name,omitempty"`
	Labels audit.Labels `json:"labels"`
	// LabelsUnknown is set for a bundle of an earlier release whose run is no longer retained.
	LabelsUnknown bool      `json:"labels_unknown,omitempty"`
	Version       int       `json:"version"`
	Digest        string    `json:"digest"`
	Run           string    `json:"run"` // that saved it
	Files         int64     `json:"files"`
	Bytes         int64     `json:"bytes"`
	Saved         time.Time `json:"saved"`
	Used          time.Time `json:"used"`
	Expires       time.Time `json:"expires,omitzero"`
	Folders       []string  `json:"folders,omitempty"`
	Images        []string  `json:"images,omitempty"`
}

// Audience says in words which tasks get it, or returns "" for those without labels.
func (v SavedVersion) Audience() string { return saved.Audience(v.Labels, !v.LabelsUnknown) }

// SavedChoice picks what matches all of its fields that are set.
type SavedChoice struct {
	Names  []string // each an ID or a Name, of which any may match
	Kind   string
	Labels audit.Labels // its repository, team and trust
	All    bool         // it must be set if nothing else is
}

// Dropped is what DropSaved has done.
type Dropped struct {
	Versions []SavedVersion
	// Runs are open tasks that began from one of them. Its room is free once they have ended.
	Runs []string
}

// Saved lists the store. It takes no lock, so it works beside a task.
func Saved(o Options) (*SavedStore, error) {
	store, err := openStore(o)
	if err != nil {
		return nil, err
	}
	list := &SavedStore{Versions: []SavedVersion{}, Cap: store.Cap()}
	for _, v := range store.OnOffer() {
		shown := savedVersion(store, v)
		list.Versions = append(list.Versions, shown)
		if v.Kind == saved.Bundle {
			list.BundleBytes += shown.Bytes
		} else {
			list.Bytes += shown.Bytes
		}
	}
	return list, nil
}

// DropSaved removes every version of what is chosen, and frees its room. It works beside a task,
// which can then save nothing on top of a dropped version. Unless All is set, it drops nothing if
// the choice, or one of its names, matches nothing.
func DropSaved(ctx context.Context, o Options, c SavedChoice) (d Dropped, err error) {
	narrowed := len(c.Names) > 0 || c.Kind != "" || saved.ScopeOf(c.Labels) != audit.Labels{}
	switch {
	case o.ReadOnly:
		return d, enrolment.ErrReadOnly
	case c.All == narrowed:
		return d, fault.New("give either --all, or any of: an id or a name from `scrub saved list`, --kind, --repository, --team, --trust",
			"it is not clear what to drop%s", enrolment.NothingDone)
	}
	store, err := openStore(o)
	if err != nil {
		return d, err
	}
	var series []saved.Series
	for _, v := range store.OnOffer() {
		if c.picks(v) {
			d.Versions, series = append(d.Versions, savedVersion(store, v)), append(series, v.Series)
		}
	}
	for _, of := range store.Unoffered() {
		if c.picks(&saved.Version{Series: of}) {
			series = append(series, of)
		}
	}
	if err := c.checkMatched(series); err != nil {
		return Dropped{}, err
	}
	d.Runs, err = store.Purge(ctx, slices.Compact(series))
	return d, err
}

func openStore(o Options) (saved.Store, error) {
	options := o.internal()
	options.ReadOnly, options.Outline = true, true
	e, err := enrolment.Open(options)
	if err != nil {
		return saved.Store{}, err
	}
	return e.Saved(), nil
}

func savedVersion(store saved.Store, v *saved.Version) SavedVersion {
	shown := SavedVersion{
		ID: v.ID(), Kind: string(v.Kind), Name: v.Name, Labels: v.Labels, LabelsUnknown: !v.Labelled(),
		Version: v.Revision, Digest: v.Digest, Run: v.Run, Saved: v.Saved, Used: v.Used.UTC(), Expires: store.Expiry(v),
	}
	shown.Files, shown.Bytes = v.Size()
	switch v.Kind {
	case saved.Images:
		shown.Images = v.Holds
	case saved.Warm:
		shown.Folders = v.Holds
	}
	return shown
}

func isCalled(of saved.Series, name string) bool {
	return name != "" && (name == of.Name || name == of.ID())
}

// picks takes a version whose labels are unknown only if the choice has exactly those.
func (c SavedChoice) picks(v *saved.Version) bool {
	agrees := func(wanted, is string) bool { return wanted == "" || wanted == is }
	labelled := agrees(c.Labels.Repository, v.Labels.Repository) && agrees(c.Labels.Team, v.Labels.Team) && agrees(c.Labels.Trust, v.Labels.Trust)
	named := len(c.Names) == 0 || slices.ContainsFunc(c.Names, func(name string) bool { return isCalled(v.Series, name) })
	return named && agrees(c.Kind, string(v.Kind)) && (labelled || saved.SeriesOf(v.Kind, v.Name, c.Labels) == v.Series)
}

func (c SavedChoice) checkMatched(series []saved.Series) error {
	missing := slices.DeleteFunc(slices.Clone(c.Names), func(name string) bool {
		return slices.ContainsFunc(series, func(of saved.Series) bool { return isCalled(of, name) })
	})
	if c.All || len(series) > 0 && len(missing) == 0 {
		return nil
	}
	for _, field := range [][2]string{{"kind", c.Kind}, {"repository", c.Labels.Repository}, {"team", c.Labels.Team}, {"trust", c.Labels.Trust}} {
		if field[1] != "" {
			missing = append(missing, field[0]+" "+field[1])
		}
	}
	return fault.New("`scrub saved list` shows what there is", "nothing that is saved matches %q%s", strings.Join(missing, ", "), enrolment.NothingDone)
}
