package handover

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/tree"
)

// HashInput digests the names, contents, link targets and execute bits below
// root. The digest is the same for a copy anywhere.
func HashInput(ctx context.Context, root string) (audit.Input, error) {
	const cure = "give --input a folder that scrub can read in full"
	l, err := list(ctx, root, -1, nil)
	if err != nil {
		return audit.Input{}, err
	}
	if len(l.Skipped) > 0 {
		return audit.Input{}, fault.New(cure, "cannot hash the input: %q", l.Skipped[0])
	}
	sum := sha256.New()
	for _, i := range l.items {
		var content string
		switch {
		case i.is(unix.S_IFLNK):
			content = "link " + i.link
		case i.is(unix.S_IFREG):
			content, err = hashFile(ctx, i.path)
			if err != nil {
				return audit.Input{}, fault.New(cure, "cannot hash the input: %w", err)
			}
			content = fmt.Sprintf("file %s %t", content, i.stat.Mode&0o100 != 0)
		}
		fmt.Fprintf(sum, "%s\x00%s\x00", i.path[len(root):], content)
	}
	files, _ := l.measure()
	return audit.Input{Path: root, Digest: hex.EncodeToString(sum.Sum(nil)), Files: files}, nil
}

func hashFile(ctx context.Context, path string) (string, error) {
	f, err := tree.OpenFile(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, interruptible{ctx, f})
	return hex.EncodeToString(sum.Sum(nil)), err
}
