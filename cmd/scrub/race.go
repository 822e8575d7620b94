//go:build race

package main

import (
	"runtime"
	"syscall"
)

// The race detector sleeps for a second in os.Exit unless GORACE says otherwise, and a stage has
// no such variable.
func init() {
	exitStage = func(code int) {
		const raced = 66 // the detector's own code
		if runtime.RaceErrors() > 0 {
			code = raced
		}
		syscall.Exit(code)
	}
}
