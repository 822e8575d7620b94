package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// tuneCollector lets the heap grow by 28 MB between collections, or by a tenth if that
// is more. Most of it is the manifest, which lives to the end: by default a small one
// is traced over and over while it loads, and a large one doubles the memory used.
func tuneCollector() {
	const growth, smallestHeap, leastPercent = 28 << 20, 4 << 20, 10
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := 100 * growth / max(live[0].Value.Uint64(), smallestHeap)
	debug.SetGCPercent(max(int(percent), leastPercent))
	// Nothing refers to this object, so the next collection calls here again.
	runtime.AddCleanup(new(*byte), func(struct{}) { tuneCollector() }, struct{}{})
}
