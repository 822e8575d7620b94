package nameserver

import (
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// Lookup returns the addresses of a name, which has no final dot. With none, there is no such name.
type Lookup func(name string) []netip.Addr

// Answer answers the query on a connection from Listen, and closes that.
func Answer(conn net.Conn, lookup Lookup) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(answerTime)) // it is open
	query := make([]byte, largestQuery)
	if n, err := conn.Read(query); err == nil {
		_, _ = conn.Write(Reply(query[:n], lookup)) // the client asks again
	}
}

// Reply returns nothing for what is no query. Without a Lookup it refuses.
func Reply(query []byte, lookup Lookup) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	m := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	question, err := parser.Question()
	if err == nil {
		m.Questions = []dnsmessage.Question{question}
	}
	switch {
	case err != nil:
		m.RCode = dnsmessage.RCodeFormatError
	case lookup == nil || header.OpCode != 0:
		m.RCode = dnsmessage.RCodeRefused
	default:
		m.Answers, m.RCode = records(question, lookup)
	}
	reply, _ := m.Pack() // a name that was read can be written
	return reply
}

func records(q dnsmessage.Question, lookup Lookup) (all []dnsmessage.Resource, code dnsmessage.RCode) {
	name := strings.TrimSuffix(q.Name.String(), ".")
	if name == "" || strings.HasSuffix(canonical(name), ".in-addr.arpa") || strings.HasSuffix(canonical(name), ".ip6.arpa") { // those name no host
		return nil, dnsmessage.RCodeNameError
	}
	addresses := lookup(name)
	if len(addresses) == 0 {
		return nil, dnsmessage.RCodeNameError
	}
	header := dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET}
	for _, a := range addresses {
		switch {
		case q.Type == dnsmessage.TypeA && a.Is4():
			all = append(all, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: a.As4()}})
		case q.Type == dnsmessage.TypeAAAA && a.Is6():
			all = append(all, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: a.As16()}})
		}
	}
	return all, dnsmessage.RCodeSuccess
}
