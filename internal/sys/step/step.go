// Package step marks each point at which scrub is about to change something, so
// that a test can fail it, or kill it, at every one of them in turn.
package step

import "sync/atomic"

var interceptor atomic.Pointer[func() error]

// Do makes one change, unless a test has it fail instead.
func Do(change func() error) error {
	if intercept := interceptor.Load(); intercept != nil {
		if err := (*intercept)(); err != nil {
			return err
		}
	}
	return change()
}

// Intercept has before called ahead of every change in this process, from any
// goroutine, until stop. Only tests call it.
func Intercept(before func() error) (stop func()) {
	interceptor.Store(&before)
	return func() { interceptor.Store(nil) }
}
