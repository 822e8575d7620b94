package enrolment

import (
	"sync"
	"sync/atomic"
	"time"
)

// Progress says how far a long step has come.
type Progress struct {
	Step         string
	Files, Bytes int64
	Done         bool
}

// ShowProgress reports the counters until the returned function is called. A
// step that is over in a moment is not reported at all.
func (s Site) ShowProgress(step string, files, bytes *atomic.Int64) (done func()) {
	if s.Options.Progress == nil {
		return func() {}
	}
	tell := func(done bool) {
		p := Progress{Step: step, Files: files.Load(), Done: done}
		if bytes != nil {
			p.Bytes = bytes.Load()
		}
		s.Options.Progress(p)
	}
	stop, ticker := make(chan struct{}), time.NewTicker(500*time.Millisecond)
	var running sync.WaitGroup
	running.Go(func() {
		for told := false; ; told = true {
			select {
			case <-ticker.C:
				tell(false)
			case <-stop:
				if told {
					tell(true)
				}
				return
			}
		}
	})
	return func() { ticker.Stop(); close(stop); running.Wait() }
}
