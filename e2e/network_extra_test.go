//go:build extra

package e2e_test

import (
	"bufio"
	"net"
	"testing"
)

func TestClientsThatKnowNoProxyReachAllowedHosts(t *testing.T) {
	withOutside(t, []string{"node", "java", "git", "ssh", "musl-gcc"}, func(o *outside) {
		o.serve(":22", func(conn *net.TCPConn) {
			greeting, _ := bufio.NewReader(conn).ReadString('\n') // the test fails without one
			o.note(greeting)
		})
		o.Sh(`cd /opt; musl-gcc -static -o musl get.c
			settings=$(readlink -m "$(dirname "$(readlink -f "$(command -v java)")")/../conf/security/java.security")
			test -e "$settings" || install -Dm 644 <(echo security.provider.1=SUN) "$settings"; ` + enrolRunner)
		o.Sh(confined("run --receipt /root/r --allow '*.public.test:80' --allow git.public.test:22", `unset {http,https}_proxy {HTTP,HTTPS}_PROXY
			fetch() { node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' $1; }
			test $(fetch http://node.public.test) = hello; fails fetch http://node.test
			test $(java /opt/Get.java http://java.public.test) = hello; fails java /opt/Get.java http://java.test
			/opt/musl musl.public.test; fails /opt/musl musl.test
			fails git ls-remote git@git.public.test:app.git; fails git ls-remote git@git.test:app.git`))
		o.wantTotals("/root/r", map[string]string{
			"node.public.test:80": "allowed", "java.public.test:80": "allowed", "musl.public.test:80": "allowed", "git.public.test:22": "allowed",
			"node.test": "refused", "java.test": "refused", "musl.test": "refused", "git.test": "refused",
		})
		if !o.hasHeard("SSH-2") {
			o.T.Error("ssh did not reach its host")
		}
	})
}
