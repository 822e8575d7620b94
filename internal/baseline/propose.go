package baseline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// ErrEnrolled means that there is a baseline already.
var ErrEnrolled = errors.New("there is a baseline already")

// Options shape the policy that Propose writes; scrub.EnrolOptions explains them.
type Options struct {
	Workspaces  []string
	Exclude     []string
	Share       []string
	WholeSystem bool
	Force       bool
	Adjust      func(*rules.Policy) error
	Observe     bool
	Only        string
	Served      bool
	InPlace     bool
	Warm        bool
	JobEnviron  []string
}

// Proposal is an enrolment that has not happened yet; scrub.Proposal explains it.
type Proposal struct {
	*recording
	NewPolicy         bool
	Files, Bytes      int64
	Sensitive, AtRisk []audit.Finding
	Keeps             []audit.Match
	Warnings          []string
	Gaps              []audit.Gap

	editedPolicy   []byte // the text for a policy that exists, if that is to change
	exclude        []string
	excludedAtRead int // how many of them the record has left out
}

// Propose works out what enrolling would do, and changes nothing.
func Propose(ctx context.Context, site enrolment.Site, o Options) (*Proposal, error) {
	if err := mayEnrol(site, o); err != nil {
		return nil, err
	}
	site.Options.Share = slices.Concat(site.Options.Share, o.Share)
	p := &Proposal{exclude: o.Exclude}
	var found survey
	setup, err := site.ReadPolicy()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		p.NewPolicy = true
		setup, found, err = draftPolicy(ctx, site, o)
	case err == nil && o.Observe && !setup.Observing():
		err = fault.New(`set mode = "observe" in it`, "%s exists and is used as it is, so this would be no trial", site.PolicyFile)
	case err == nil && o.Only != "" && !slices.Equal(setup.Policy.Restore, []string{setup.User.Abbreviate(enrolment.Resolved(o.Only))}):
		err = fault.New("remove it, or name another with --policy", "%s exists and is used as it is, so more than that folder would be wiped", site.PolicyFile)
	case err == nil:
		found, err = reviewPolicy(ctx, setup, o)
	}
	if err != nil {
		return nil, err
	}
	var cold []string
	if o.Warm {
		setup, cold, err = p.warm(ctx, setup, o.JobEnviron)
		if err != nil {
			return nil, err
		}
	}
	if err := setup.CheckApart(); err != nil {
		return nil, err
	}
	p.recording, err = newBaseline(ctx, setup, setup.LinksNow())
	if err != nil {
		return nil, err
	}
	p.record.Privileges, p.record.Uncovered = found.privileges, tree.Paths(found.uncovered)
	p.uncovered = found.uncovered
	if err := p.read(ctx); err != nil {
		return nil, err
	}
	if err := p.findGaps(ctx, found.gaps); err != nil {
		return nil, err
	}
	p.Warnings = slices.Concat(found.warnings, cold, p.warnings(), p.cautions())
	return p, p.preview(ctx)
}

func mayEnrol(site enrolment.Site, o Options) error {
	named := site.Options.User != "" || site.Options.Policy != "" || o.WholeSystem
	switch {
	case site.Store.Has(state.Baseline):
		return fault.New("change it with `scrub baseline update -- COMMAND`, or pass --if-missing to leave it be", "%w for %s, in %s", ErrEnrolled, site.User.Name, site.StateDir())
	case site.User.UID == 0 && !named:
		return fault.New("name the account that tasks run as with --user; if that is root, say --user root", "no task user was named")
	case o.WholeSystem && os.Geteuid() != 0:
		return fault.New("run it as root", "only root can restore a whole system")
	case o.Only != "" && (o.WholeSystem || len(o.Workspaces) > 0 || o.Adjust != nil):
		return fault.New("give it alone", "--only does not go with --workspace, --whole-system or --preset%s", enrolment.NothingDone)
	case onDesktop(site.User) && !o.Force && o.Only == "":
		return fault.New("use an account that only runs tasks, or pass --force",
			"%s has a desktop session; every scrub would end it and wipe that person's new files", site.User.Name)
	case slices.Contains(o.Workspaces, ""): // it would be the working directory
		return fault.New("name a folder; a variable may be unset", "a workspace is empty%s", enrolment.NothingDone)
	}
	for _, glob := range o.Exclude {
		if !anchored(site.User, glob) || !pattern.Valid(glob) {
			return fault.New("write a glob that starts with /, ~/ or **/, in quotes", "cannot exclude %q", glob)
		}
	}
	// An unknown file in the state folder is residue, so the folder must be scrub's alone.
	unknown, err := site.Store.Unknown(nil, nil)
	if i := slices.IndexFunc(unknown, func(path string) bool { return path != site.PolicyFile && !site.Store.IsLeftover(path) }); i >= 0 {
		return fault.New("choose an empty folder with --state", "%s holds %s, which is not scrub's", site.StateDir(), filepath.Base(unknown[i]))
	}
	return errors.Join(err, site.CheckCustody())
}

// cautions says what in the recorded roots may not be as the operator meant.
func (p *Proposal) cautions() (warnings []string) {
	others := p.OtherClaims()
	for _, root := range p.record.Roots {
		for _, other := range others {
			if root.Zone == tree.Shared && other.Wipes(root.Path) {
				warnings = append(warnings, fmt.Sprintf("each scrub for %s removes what %s's tasks have put in %s, even while they run", other.User, p.User.Name, root.Path))
			}
		}
	}
	for _, workspace := range p.Policy.Workspaces {
		if folder := enrolment.Resolved(p.User.Expand(workspace)); !p.Access().Writes(folder) {
			warnings = append(warnings, p.User.Name+" cannot write to the workspace "+folder+"; is it the right folder?")
		}
	}
	return warnings
}

func (p *Proposal) preview(ctx context.Context) (err error) {
	p.Keeps, err = p.matches(ctx)
	if err != nil {
		return err
	}
	if _, err := p.readItems(ctx); err != nil {
		return err
	}
	p.AtRisk, err = p.atRisk(ctx, p.exclude)
	if err != nil {
		return err
	}
	p.AtRisk = p.foldWarm(slices.DeleteFunc(p.AtRisk, func(f audit.Finding) bool { return p.isLeftOut(f.Name) }))
	return p.findSensitive(ctx)
}

func (p *Proposal) read(ctx context.Context) error {
	tally, err := p.readSifted(ctx, p.exclude)
	if err != nil {
		return err
	}
	p.Files, p.Bytes, p.excludedAtRead = tally.Files.Load(), tally.Bytes.Load(), len(p.exclude)
	return p.checkSpace(tally, nil)
}

// compare returns how the machine differs from the proposed record.
func (p *Proposal) compare(ctx context.Context) (*tree.Difference, error) {
	now, err := p.scope()
	if err != nil {
		return nil, err
	}
	return tree.Compare(ctx, now.Walk(), tree.Comparison{Learn: true})
}
