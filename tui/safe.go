package tui

import (
	"sync"

	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/redact"
)

const (
	// longestText bounds the work that one field of a report can cause. It is
	// twice the longest path that the kernel takes.
	longestText = 8192
	// mostRemembered is a few screens of names.
	mostRemembered = 4096
)

// safe makes text from a task or a report fit to show: escaped, and without any
// token that was used as a name. The findings themselves keep their true names,
// which acting on them needs.
func safe[T ~string](text T) string {
	if len(text) > longestText {
		text = text[:longestText] + "…"
	}
	return escape.Text(names.mask(string(text)))
}

var names nameMasker

// nameMasker remembers its answers, since every frame asks about the same names.
type nameMasker struct {
	lock   sync.Mutex
	masked map[string]string
}

func (n *nameMasker) mask(text string) string {
	n.lock.Lock()
	defer n.lock.Unlock()
	if masked, known := n.masked[text]; known {
		return masked
	}
	if n.masked == nil || len(n.masked) >= mostRemembered {
		n.masked = map[string]string{}
	}
	n.masked[text] = redact.Name(text)
	return n.masked[text]
}
