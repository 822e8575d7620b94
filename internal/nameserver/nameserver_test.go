package nameserver

import (
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func query(name string, kind dnsmessage.Type) []byte {
	m := dnsmessage.Message{Header: dnsmessage.Header{ID: 7}, Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}}}
	packed, _ := m.Pack() // an empty one fails the test
	return packed
}

func known(name string) []netip.Addr {
	return map[string][]netip.Addr{"a.test": {netip.MustParseAddr("198.18.0.9")}}[name]
}

func TestReplies(t *testing.T) {
	for name, c := range map[string]struct {
		query   []byte
		lookup  Lookup
		code    dnsmessage.RCode
		answers int
	}{
		"an address":   {query("a.test.", dnsmessage.TypeA), known, dnsmessage.RCodeSuccess, 1},
		"another kind": {query("a.test.", dnsmessage.TypeAAAA), known, dnsmessage.RCodeSuccess, 0},
		"another name": {query("b.test.", dnsmessage.TypeTXT), known, dnsmessage.RCodeNameError, 0},
		"no server":    {query("a.test.", dnsmessage.TypeA), nil, dnsmessage.RCodeRefused, 0},
		"cut short":    {query("a.test.", dnsmessage.TypeA)[:15], known, dnsmessage.RCodeFormatError, 0},
	} {
		var m dnsmessage.Message
		err := m.Unpack(Reply(c.query, c.lookup))
		if err != nil || m.ID != 7 || m.RCode != c.code || len(m.Answers) != c.answers {
			t.Errorf("%s: %v, %v", name, m.GoString(), err)
		}
	}
}

func FuzzAReplyIsNeverAnswered(f *testing.F) {
	f.Add(query("a.test.", dnsmessage.TypeA))
	f.Add([]byte("short"))
	f.Fuzz(func(t *testing.T, query []byte) {
		if again := Reply(Reply(query, known), known); again != nil {
			t.Errorf("%q", again)
		}
	})
}

func TestFilesChangeOnlyWhereTheyMust(t *testing.T) {
	const hosts = "# a.test\n127.0.0.1\tlocalhost  # own\n"
	if got := HostsWithout(hosts+"10.0.0.1 A.test b.test\n10.0.0.2 c.test. # d.test\n", []string{"a.test", "c.test"}); got != hosts+"10.0.0.1 b.test\n" {
		t.Errorf("hosts: %q", got)
	}
	const usual = "passwd: files\nhosts:  files resolve [!UNAVAIL=return] dns\n"
	for text, want := range map[string]string{usual: usual, "": "", "hosts:files # dns\nrpc: db\n": "hosts: files dns\nrpc: db\n"} {
		if got := SwitchWithDNS(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}
