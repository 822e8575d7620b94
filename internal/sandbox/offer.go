package sandbox

import (
	"fmt"
	"net"
	"slices"
)

// Offer lets the command reach a server of its caller's, and returns the loopback address. In a
// network of the task's own, that has the given port, and serve gets its listener as the command
// starts. On the machine's it has any, and serve gets it at once. serve must not block.
func (b *Bounds) Offer(port int, serve func(net.Listener)) (address string, err error) {
	if terms := (confineTerms{Unconfined: b.Unconfined, Limits: b.Limits}); !terms.ownNetwork() {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		if !b.Unconfined {
			b.Limits.Ports = append(slices.Clip(b.Limits.Ports), listener.Addr().(*net.TCPAddr).Port)
		}
		serve(listener)
		return listener.Addr().String(), nil
	}
	address = fmt.Sprint("127.0.0.1:", port)
	others, serveOthers := len(b.Listen), b.Listening
	b.Listen = append(slices.Clip(b.Listen), address)
	b.Listening = func(listeners []net.Listener) {
		if others > 0 {
			serveOthers(listeners[:others])
		}
		serve(listeners[others])
	}
	return address, nil
}
