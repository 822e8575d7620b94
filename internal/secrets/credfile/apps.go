package credfile

// appFormats are the files of applications, editors and smaller tools. Packages ship
// samples under many of these names, so none is strict.
func appFormats() []*Format {
	app := func(id, tool, names string, parse func([]byte) (*node, error), moreKeys ...string) *Format {
		return &Format{ID: id, Tool: tool, names: names, Sampled: true, parse: parse, pick: byKey(moreKeys...)}
	}
	return []*Format{
		// Sites and servers
		app("app-credential", "Rails", "master.key config/credentials/*.key", parseKey),
		app("app-credential", "Rails", "config/secrets.yml", parseYAML, "secret_key_base"),
		{ID: "app-credential", Tool: "WordPress", names: "wp-config.php", Sampled: true, parse: parseDefines, pick: pickWordPress},
		app("app-credential", "Ventrilo", "ventrilo_srv.ini", shellLike.parse),
		app("app-credential", "Erlang", ".erlang.cookie", eachLineAs("secret")),
		app("app-credential", "Ansible Vault", "{.,}vault{_,-}pass{,word}{,.txt}", parseUnlessScript),

		// Transfers and mail
		app("transfer-credential", "an editor's SFTP", ".ftpconfig .remote-sync.json sftp-config{,-alt}.json .vscode/{sftp,ftp-sync}.json deployment-config.json", parseJSON),
		app("transfer-credential", "a JetBrains IDE", ".idea/webservers.xml", parseXML),
		app("transfer-credential", "FileZilla", "{filezilla,sitemanager,recentservers}.xml", parseXML),
		app("transfer-credential", "Samba", ".smbcredentials", shellLike.parse),
		app("transfer-credential", "s3fs", "{.,}passwd-s3fs", eachLineAs("secret")),
		app("mail-credential", "SMTP", "{.,}{e,m}smtprc msmtp/config", spaced.parse),

		// Databases and browsers
		app("database-credential", "DBeaver", "{.,}dbeaver-data-sources.xml .dbeaver/data-sources.json", parseJSONOrXML),
		app("database-credential", "Robo 3T", "{robomongo,robo3t}.json", parseJSON),
		app("database-credential", "Snowflake", "{.,}snowflake/{config,connections}.toml", parseTOML),
		app("database-credential", "Snowflake", ".snowsql/config", shellLike.parse),
		app("database-credential", "Databricks", ".databrickscfg", pythonINI.parse),
		app("browser-credential", "Firefox", "firefox/{,*/}logins.json", parseJSON),

		// Services
		app("forge-credential", "GitHub", ".config/hub", parseYAML),
		app("cloud-credential", "DigitalOcean", ".tugboat", parseYAML),
		app("cloud-credential", "Hetzner", "hcloud/cli.toml", parseTOML),
		app("cloud-credential", "Fly.io", ".fly/config.yml", parseYAML),
		app("cloud-credential", "Cloudflare", ".wrangler/config/default.toml", parseTOML),
		app("cloud-credential", "ngrok", "ngrok.yml", parseYAML),
		app("cloud-credential", "Sentry", ".sentryclirc", pythonINI.parse),
		app("cloud-credential", "Kaggle", "kaggle.json", parseJSON, "key"),
	}
}

var hexKey = lazily(`^\s*[0-9a-f]{32,128}\s*$`)

// parseKey reads a file that is one key in hex. Other things have the same ending.
func parseKey(text []byte) (*node, error) {
	if !hexKey().Match(text) {
		return &node{}, errMalformed
	}
	return eachLineAs("secret")(text)
}

// parseUnlessScript reads a password's file, which may also be a program that prints one.
func parseUnlessScript(text []byte) (*node, error) {
	if len(text) > 1 && string(text[:2]) == "#!" {
		return &node{}, errMalformed
	}
	return eachLineAs("password")(text)
}

func parseJSONOrXML(text []byte) (*node, error) {
	if isJSON(text) {
		return parseJSON(text)
	}
	return parseXML(text)
}

var define = lazily(`(?m)^[ \t]*define\(\s*['"](\w+)['"]\s*,\s*(?:'((?:[^'\\\n]|\\.)*)'|"((?:[^"\\\n]|\\.)*)")`)

// parseDefines reads PHP's constants.
func parseDefines(text []byte) (*node, error) {
	b := &builder{}
	all := b.add(&b.root, "", "", 0)
	for _, at := range define().FindAllSubmatchIndex(text, maxValues) {
		start, end := max(at[4], at[6]), max(at[5], at[7])
		b.add(all, string(text[at[2]:at[3]]), string(text[start:end]), start)
	}
	return &b.root, nil
}

var cookieKey = lazily(`^(?:AUTH|SECURE_AUTH|LOGGED_IN|NONCE)_(?:KEY|SALT)$`)

// pickWordPress also takes the keys that sign its cookies. It leaves what the sample file has in their places.
func pickWordPress(p *picker, root *node) {
	for n := range root.all() {
		switch {
		case n.value == "put your unique phrase here", n.value == "password_here":
			p.harmless(n)
		case cookieKey().MatchString(n.key):
			p.secret(n, n.value, "")
		}
	}
	p.named(root, "")
}
