package tui

import "charm.land/bubbles/v2/key"

// keyMap drives input, the footer and the help screen, so they cannot disagree.
type keyMap struct {
	up, down, pageUp, pageDown, top, bottom, prevKind, nextKind key.Binding
	fold, unfold, toggle, foldAll, unfoldAll                    key.Binding
	open, detailUp, detailDown, filter, order, refresh          key.Binding
	scrub, keep, accept, unmark, scrubRest, unmarkAll           key.Binding
	review, confirm, putBack, replace                           key.Binding
	nextTab, prevTab, goTab, back, help, quit, interrupt        key.Binding
	submit                                                      key.Binding
}

func newKeyMap(readOnly bool) keyMap {
	bind := func(label, does string, keys ...string) key.Binding {
		return key.NewBinding(key.WithKeys(keys...), key.WithHelp(label, does))
	}
	k := keyMap{
		up:       bind("↑ k", "up", "up", "k"),
		down:     bind("↓ j", "down", "down", "j"),
		pageUp:   bind("pgup ^u", "page up", "pgup", "ctrl+u", "ctrl+b"),
		pageDown: bind("pgdn ^d", "page down", "pgdown", "ctrl+d", "ctrl+f"),
		top:      bind("home g", "first", "home", "g"),
		bottom:   bind("end G", "last", "end", "G"),
		prevKind: bind("[", "previous kind", "["),
		nextKind: bind("]", "next kind", "]"),

		fold:      bind("← h", "fold", "left", "h"),
		unfold:    bind("→ l", "unfold", "right", "l"),
		toggle:    bind("space", "fold or unfold", "space"),
		foldAll:   bind("-", "fold all", "-"),
		unfoldAll: bind("+", "unfold all", "+", "="),

		open:       bind("enter", "inspect", "enter"),
		detailUp:   bind("K", "detail up", "K", "shift+up"),
		detailDown: bind("J", "detail down", "J", "shift+down"),
		filter:     bind("/", "filter", "/"),
		order:      bind("o", "sort", "o"),
		refresh:    bind("R", "refresh", "R", "ctrl+r"),

		scrub:     bind("s", "scrub", "s"),
		keep:      bind("p", "keep", "p"),
		accept:    bind("a", "accept", "a"),
		unmark:    bind("u", "unmark", "u"),
		scrubRest: bind("S", "scrub the rest", "S"),
		unmarkAll: bind("U", "unmark all", "U"),
		review:    bind("r", "review", "r"),
		confirm:   bind("y", "apply this plan", "y"),
		putBack:   bind("b", "put back", "b"),
		replace:   bind("Y", "replace", "Y"),

		nextTab:   bind("tab", "next tab", "tab"),
		prevTab:   bind("shift+tab", "previous tab", "shift+tab"),
		goTab:     bind("1-6", "go to tab", "1", "2", "3", "4", "5", "6"),
		back:      bind("esc", "back", "esc"),
		help:      bind("?", "help", "?"),
		quit:      bind("q", "quit", "q"),
		interrupt: bind("^c", "stop and quit", "ctrl+c"),
		submit:    bind("enter", "done", "enter"),
	}
	for _, b := range []*key.Binding{&k.scrub, &k.keep, &k.accept, &k.unmark, &k.scrubRest, &k.unmarkAll, &k.review, &k.confirm, &k.putBack, &k.replace} {
		b.SetEnabled(!readOnly)
	}
	return k
}

// keyGroup is one column of the help screen.
type keyGroup struct {
	title string
	keys  []key.Binding
}

func (k *keyMap) groups() []keyGroup {
	return []keyGroup{
		{"Move", []key.Binding{k.up, k.down, k.pageUp, k.pageDown, k.top, k.bottom, k.prevKind, k.nextKind}},
		{"Look", []key.Binding{k.open, k.detailDown, k.detailUp, k.filter, k.order, k.refresh}},
		{"Decide", k.acting()},
		{"Fold", []key.Binding{k.fold, k.unfold, k.toggle, k.foldAll, k.unfoldAll}},
		{"Go", []key.Binding{k.nextTab, k.prevTab, k.goTab, k.back}},
		{"Other", []key.Binding{k.help, k.quit, k.interrupt}},
	}
}

// acting returns the keys that a read-only session lacks.
func (k *keyMap) acting() []key.Binding {
	return []key.Binding{k.scrub, k.keep, k.accept, k.unmark, k.scrubRest, k.unmarkAll, k.review, k.confirm, k.putBack}
}

// relabel returns a key with the words for what it does in one place.
func relabel(b key.Binding, does string) key.Binding {
	b.SetHelp(b.Help().Key, does)
	return b
}
