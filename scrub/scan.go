package scrub

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/scan"
)

// Scan looks for secrets in the paths, and changes nothing. It needs no
// baseline, but takes extra rules and accepted fingerprints from the policy
// that o implies, if there is one. Only a link among the paths is followed.
func Scan(ctx context.Context, o Options, paths []string) (*audit.Report, error) {
	started := time.Now()
	how, err := impliedScan(o.internal())
	if err != nil {
		return nil, err
	}
	var roots []string
	for _, path := range paths {
		info, err := os.Lstat(path)
		if err == nil && info.Mode()&fs.ModeSymlink != 0 { // its own text may hold a secret too
			roots = append(roots, filepath.Join(enrolment.Resolved(filepath.Dir(path)), filepath.Base(path)))
			if _, err = os.Stat(path); errors.Is(err, fs.ErrNotExist) {
				continue
			}
		}
		if err != nil {
			return nil, fault.New("name files or folders that exist and can be read", "nothing was scanned: %w", err)
		}
		roots = append(roots, enrolment.Resolved(path))
	}
	how.Paths, how.Portable = roots, o.PortableFingerprints
	result, err := scan.Run(ctx, how)
	if err != nil {
		return nil, err
	}
	return &audit.Report{
		Command: audit.ScanCommand, Started: started, Seconds: time.Since(started).Seconds(),
		Findings: append(result.Findings, result.Hints...), Checks: []audit.Check{result.Check},
	}, nil
}

func impliedScan(o enrolment.Options) (scan.Options, error) {
	if o.Expect != "" {
		o.ReadOnly = true
		e, err := enrolment.Open(o)
		if err != nil {
			return scan.Options{}, err
		}
		return scan.Options{Policy: e.ScanPolicy(), Key: e.Store.FingerprintKey()}, nil
	}
	site, err := enrolment.Locate(o)
	if err != nil {
		return scan.Options{}, err
	}
	switch setup, err := site.ReadPolicy(); {
	case errors.Is(err, fs.ErrNotExist) && o.Policy == "":
		return scan.Options{Key: site.Store.FingerprintKey()}, nil
	case err != nil:
		return scan.Options{}, err
	default:
		return scan.Options{Policy: setup.ScanPolicy(), Key: site.Store.FingerprintKey()}, nil
	}
}
