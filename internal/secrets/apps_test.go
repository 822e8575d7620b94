package secrets

import (
	"fmt"
	"testing"
)

func TestAnApplicationsLoginIsFoundWhateverItsPassword(t *testing.T) {
	s := scanner(t, Config{})
	for name, text := range map[string]string{
		"shop/config/secrets.yml":                "production:\n  secret_key_base: %s\ntest:\n  secret_key_base: <%%= ENV[\"KEY\"] %%>\n",
		"www/wp-config.php":                      "<?php\ndefine( 'DB_USER', 'wp' );\ndefine( 'DB_PASSWORD', '%s' );\ndefine('AUTH_KEY', 'put your unique phrase here');\n",
		"ventrilo_srv.ini":                       "[Server]\nName=a\nAdminPassword=%s\n",
		".erlang.cookie":                         "%s",
		".vault_pass.txt":                        "%s\n",
		".vscode/sftp.json":                      `{"host": "a.test", "password": "%s", "privateKeyPath": "/a"}`,
		".ftpconfig":                             `{"pass": "%s", "promptForPass": false}`,
		"w/.idea/webServers.xml":                 `<project><webServer><fileTransfer host="a.test" password="%s"/></webServer></project>`,
		".config/filezilla/sitemanager.xml":      "<FileZilla3><Servers><Server><Host>a.test</Host><Pass encoding=\"base64\">%s</Pass></Server></Servers></FileZilla3>",
		".smbcredentials":                        "username=ci\npassword=%s\n",
		".passwd-s3fs":                           "id:%s\n",
		".msmtprc":                               "account a\nuser ci\npassword %s\n",
		".dbeaver-data-sources.xml":              `<data-sources><data-source save-password="true"><connection user="ci" password="%s"/></data-source></data-sources>`,
		"robo3t.json":                            `{"connections": [{"credentials": [{"userName": "ci", "userPassword": "%s"}]}]}`,
		".snowflake/connections.toml":            "[a]\nuser = 'ci'\npassword = '%s'\n",
		".snowsql/config":                        "[connections]\npassword = %s\n",
		".databrickscfg":                         "[DEFAULT]\ntoken = %s\n",
		".mozilla/firefox/a.default/logins.json": `{"logins": [{"passwordField": "pw", "encryptedPassword": "%s"}]}`,
		".config/hub":                            "a.test:\n- user: ci\n  oauth_token: %s\n",
		".tugboat":                               "authentication:\n  access_token: %s\n",
		".config/hcloud/cli.toml":                "[[contexts]]\nname = 'a'\ntoken = '%s'\n",
		".fly/config.yml":                        "access_token: %s\n",
		".wrangler/config/default.toml":          "oauth_token = '%s'\n",
		".config/ngrok/ngrok.yml":                "authtoken: %s\n",
		".sentryclirc":                           "[auth]\ntoken=%s\n",
		".kaggle/kaggle.json":                    `{"username": "ci", "key": "%s"}`,
	} {
		for _, password := range []string{"hunter", letters(1, 24)} {
			hits, err := s.Text("/home/ci/"+name, fmt.Appendf(nil, text, password))
			if err != nil || len(hits) != 1 || hits[0].Confidence != Certain {
				t.Errorf("%s with %s: got %+v, %v", name, password, hits, err)
			}
		}
	}
}

func TestKeysWithoutAPrefixAreFoundByWhatIsAroundThem(t *testing.T) {
	s := scanner(t, Config{})
	for _, c := range [][3]string{
		{"config/master.key", "{h32}\n", "app-credential:1"},
		{"config/credentials/production.key", "{h32}", "app-credential:1"},
		{"master.key", "see the vault\n", ""},
		{".vault_pass", "#!/bin/sh\npass show vault\n", ""},
		{"a", "PuTTY-User-Key-File-3: ssh-ed25519\r\nPublic-Lines: 1\r\n{a64}\r\nPrivate-Lines: 1\r\n{a48}\r\nPrivate-MAC: {h64}\r\n", "putty-private-key:5"},
		{"a", "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----\n{a70}\n{a70}\n---- END SSH2 ENCRYPTED PRIVATE KEY ----", "ssh2-private-key:1"},
		{"a", "-----BEGIN OpenVPN Static key V1-----\n{h512}\n-----END OpenVPN Static key V1-----", "openvpn-static-key:2"},
		{"a", "kubeadm join a.test:6443 \\\n --token {l6}.{l16} --discovery-token-ca-cert-hash sha256:{h64}", "kubeadm-token:2"},
		{"a", "kubeadm join --certificate-key {h64}", "kubeadm-token:1"},
		{"a", "kubeadm join --token abcdef.0123456789abcdef", ""},
		{"a", "AccountName=a;AccountKey={a86}==;EndpointSuffix=a.test", "azure-access-key:1"},
		{"shadow", "root:*:1::\nci:$6${a16}${a86}:1::\nme:$y$j9T${a22}${a43}:1::", "password-hash:2 password-hash:3"},
		{".htpasswd", "ci:$apr1${a8}${a22}\nme:$2y$10${a53}", "password-hash:1 password-hash:2"},
		{"a.c", "rnd_generateNextValueFromStateXs(); lip_synchronisationController();", ""},
	} {
		if got := found(t, s, c[0], shaped(1, c[1])); got != c[2] {
			t.Errorf("%s, %q: found %q, want %q", c[0], c[1], got, c[2])
		}
	}
}
