package baseline

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Uninstall undoes an enrolment, damaged or not: it removes the baseline, the
// records and, from its usual place, the policy. first runs under the lock, and may
// stop it with an error. Nothing under the roots is touched.
func Uninstall(ctx context.Context, o enrolment.Options, first func(enrolment.Site) error) error {
	site, err := siteToRemove(o)
	if err != nil {
		return err
	}
	err = site.Lock(ctx, enrolment.Wait{})
	if err != nil {
		return err
	}
	defer site.Store.Unlock()
	if err := makeWay(ctx, site); err != nil {
		return err
	}
	if err := first(site); err != nil {
		return err
	}
	resume, err := saved.Store{State: site.Store}.StopTidying(ctx) // which would make its folders again
	if err != nil {
		return err
	}
	defer resume()
	if err := daemon.ReopenLogs(site.User); err != nil {
		return err
	}
	paths := site.Store.Owned()
	if o.Policy == "" { // a file that the operator named is the operator's
		paths = slices.Insert(paths, 0, site.PolicyFile)
	}
	for _, path := range paths {
		if err := tree.Remove(ctx, scope.Owned(site.StateDir(), site.PolicyFile), path); err != nil {
			return err
		}
	}
	folders := []string{site.StateDir()}
	if os.Geteuid() == 0 {
		folders = append(folders, enrolment.SystemState, enrolment.SystemPolicies)
	} else if o.State == "" {
		folders = append(folders, filepath.Dir(site.StateDir()))
	}
	for _, folder := range folders {
		_ = unix.Rmdir(folder) // it stays if it holds anything else
	}
	return nil
}

func siteToRemove(o enrolment.Options) (enrolment.Site, error) {
	if o.ReadOnly {
		return enrolment.Site{}, enrolment.ErrReadOnly
	}
	if o.Expect != "" { // a damaged enrolment has no digest, so it is not the expected one
		o.ReadOnly = true
		e, err := enrolment.Open(o)
		if err != nil {
			return enrolment.Site{}, err
		}
		return e.Site, nil
	}
	site, err := enrolment.Locate(o)
	if err != nil {
		return site, err
	}
	if record, err := site.Store.Load(state.Baseline); err == nil {
		return site.For(record.User)
	}
	if _, err := os.Lstat(site.Store.Path(string(state.Baseline))); err != nil {
		return site, site.NotEnrolled()
	}
	return site, nil
}

// makeWay also saves what dead fresh tasks have kept, if the enrolment can still be opened.
func makeWay(ctx context.Context, site enrolment.Site) error {
	if record, err := ledger.ReadAt(site.StateDir()); err == nil && len(record.Isolated()) > 0 {
		if e, err := enrolment.Load(site); err == nil {
			_, err := lifecycle.Of(e).MakeWay(ctx)
			return err
		}
	}
	return lifecycle.CheckIdle(site)
}
