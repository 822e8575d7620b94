package strata

import "github.com/scrub/scrub/internal/saved"

// Mergeable returns how many of the uppermost layers to make one. A layer is merged once those
// above it weigh half as much, so there are few layers, and each file is linked a few times in
// all, however many saves there are.
func Mergeable(parts []saved.Part) (count int) {
	const (
		bytesPerFile = 64 << 10 // so that large files which have been replaced do not linger
		fewLayers    = 4        // which are not worth a merge
	)
	var above int64
	for i, p := range parts {
		weight := 1 + p.Files + p.Bytes/bytesPerFile
		if 2*above >= weight {
			count = i + 1
		}
		above += weight
	}
	if count < min(fewLayers, len(parts)) {
		return 0
	}
	return count
}
