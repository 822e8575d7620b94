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
	"github.com/scrub/scrub/rules"
)

// Scan looks for secrets in the paths, and changes nothing. It needs no
// baseline, but takes extra rules and accepted fingerprints from the policy
// that o implies, if there is one. Only a link among the paths is followed.
func Scan(ctx context.Context, o Options, paths []string) (*audit.Report, error) {
	started := time.Now()
	policy, err := impliedScanPolicy(o.internal())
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
	result, err := scan.Run(ctx, scan.Options{Paths: roots, Policy: policy})
	if err != nil {
		return nil, err
	}
	return &audit.Report{
		Command: audit.ScanCommand, Started: started, Seconds: time.Since(started).Seconds(),
		Findings: append(result.Findings, result.Hints...), Checks: []audit.Check{result.Check},
	}, nil
}

func impliedScanPolicy(o enrolment.Options) (rules.Scan, error) {
	if o.Expect != "" {
		o.ReadOnly = true
		e, err := enrolment.Open(o)
		if err != nil {
			return rules.Scan{}, err
		}
		return e.ScanPolicy(), nil
	}
	site, err := enrolment.Locate(o)
	if err != nil {
		return rules.Scan{}, err
	}
	switch setup, err := site.ReadPolicy(); {
	case errors.Is(err, fs.ErrNotExist) && o.Policy == "":
		return rules.Scan{}, nil
	case err != nil:
		return rules.Scan{}, err
	default:
		return setup.ScanPolicy(), nil
	}
}
