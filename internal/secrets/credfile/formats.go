package credfile

import "sync"

// The formats that content alone can show.
var (
	kubernetes = &Format{ID: "kubernetes-credential", Tool: "Kubernetes", parse: parseManifests, pick: pickKubernetes}
	tfstate    = &Format{ID: "terraform-secret", Tool: "Terraform state", parse: parseJSON, pick: pickState}
	registry   = &Format{ID: "registry-credential", Tool: "a container registry", parse: parseJSON, pick: byKey()}
	claude     = &Format{ID: "agent-credential", Tool: "Claude Code", parse: parseJSON, pick: byKey()}
	google     = &Format{ID: "cloud-credential", Tool: "Google Cloud", parse: parseJSON, pick: byKey()}
	maven      = &Format{ID: "maven-credential", Tool: "Maven", parse: parseXML, pick: pickMaven}
	nuget      = &Format{ID: "nuget-credential", Tool: "NuGet", parse: parseXML, pick: pickNuGet}
)

// named returns a format under the names that only its files have.
func (f Format) named(names string) *Format {
	f.names, f.Strict = names, true
	return &f
}

func agent(tool, names string) *Format {
	return &Format{ID: "agent-credential", Tool: tool, names: names, Strict: true, parse: parseJSON, pick: pickStore}
}

func keyed(id, tool, names string, parse func([]byte) (*node, error), moreKeys ...string) *Format {
	return &Format{ID: id, Tool: tool, names: names, Strict: true, parse: parse, pick: byKey(moreKeys...)}
}

// formats are tried in order. Their names are in lower case.
var formats = sync.OnceValue(func() []*Format {
	return append([]*Format{
		// Source control
		keyed("netrc-credential", "", "{.,_,}netrc", parseNetrc),
		keyed("git-credential", "git", ".git-credentials git/credentials", eachLineAs("address")),
		{ID: "git-credential", Tool: "git", names: "{.,}gitconfig {.,}git/config{,.worktree} .git/modules/*/config git-credentials-*.config", Strict: true, parse: shellLike.parse, pick: pickGit},
		keyed("forge-credential", "GitHub", "gh/hosts.yml", parseYAML),
		keyed("forge-credential", "GitLab", "glab-cli/config.yml", parseYAML),

		// Packages
		keyed("npm-credential", "npm", "{.,}npmrc pnpm/{rc,auth.ini}", shellLike.parse),
		keyed("npm-credential", "Yarn", ".yarnrc", spaced.parse),
		keyed("npm-credential", "Yarn", ".yarnrc.yml", parseYAML),
		keyed("python-index-credential", "a Python index", "{.,}pypirc pip.{conf,ini}", pythonINI.parse),
		keyed("python-index-credential", "a Python index", "uv.toml pypoetry/auth.toml", parseTOML),
		keyed("cargo-credential", "Cargo", ".cargo/credentials{,.toml}", parseTOML),
		{ID: "gem-credential", Tool: "RubyGems", names: "{.,}gem/credentials", Strict: true, parse: parseYAML, pick: everyValue},
		{ID: "gem-credential", Tool: "Bundler", names: ".bundle/config", Strict: true, parse: parseYAML, pick: pickBundler},
		maven.named(".m2/settings{,-security}.xml"),
		keyed("gradle-credential", "Gradle", "gradle.properties", properties.parse, "gpr.key", "gradle.publish.key"),
		nuget.named("nuget.config"),
		registry.named(".docker/config.json .dockercfg .dockerconfigjson containers/auth.json helm/registry/config.json"),
		keyed("registry-credential", "Helm", "helm/repositories.yaml", parseYAML),

		// Databases
		keyed("database-credential", "PostgreSQL", "{.,}pgpass{,.conf}", parsePgpass),
		keyed("database-credential", "PostgreSQL", "{.,}pg_service.conf", shellLike.parse),
		keyed("database-credential", "MySQL", "{.,}my.cnf", shellLike.parse),
		{ID: "database-credential", Tool: "MySQL", names: ".mylogin.cnf", Strict: true, decode: decodeMyLogin, parse: shellLike.parse, pick: byKey()},

		// Clouds
		{ID: kubernetes.ID, Tool: kubernetes.Tool, names: ".kube/config", Strict: true, parse: parseKubeconfig, pick: pickKubernetes},
		{ID: kubernetes.ID, Tool: kubernetes.Tool, names: "kubeconfig{,.yaml,.yml,.json} *.kubeconfig", parse: parseKubeconfig, pick: pickKubernetes},
		tfstate.named("*.tfstate"),
		keyed("terraform-credential", "Terraform", "*.tfrc.json", parseJSON),
		keyed("terraform-credential", "Terraform", ".terraformrc terraform.rc", shellLike.parse),
		keyed("cloud-credential", "AWS", ".aws/{credentials,config} .s3cfg .boto", pythonINI.parse),
		keyed("cloud-credential", "AWS", ".aws/{sso,cli,login,boto}/cache/*.json", parseJSON),
		google.named("application_default_credentials.json legacy_credentials/*/adc.json gha-creds-*.json"),
		keyed("cloud-credential", "Azure", "msal_token_cache.json service_principal_entries.json .azure/accesstokens.json", parseJSON, "client_assertion"),
		keyed("cloud-credential", "DigitalOcean", "doctl/config.yaml", parseYAML),
		keyed("cloud-credential", "rclone", "{.,}rclone.conf", pythonINI.parse, "key"),
		keyed("cloud-credential", "Vault", ".vault-token", eachLineAs("token")),
		keyed("cloud-credential", "Hugging Face", "{.,}huggingface/token", eachLineAs("token")),
		keyed("cloud-credential", "Hugging Face", "huggingface/stored_tokens", pythonINI.parse),

		// Agents
		agent("Claude Code", ".claude/.credentials.json .claude.json{,.backup.*}"),
		agent("Codex", ".codex/{auth,.credentials}.json"),
		agent("Gemini CLI", ".gemini/{oauth_creds,{mcp,a2a}-oauth-tokens}.json"),
		agent("Qwen Code", ".qwen/oauth_creds.json"),
		agent("Cursor", "cursor/auth.json"),
		agent("Amp", "amp/secrets.json"),
		agent("Continue", ".continue/config.json"),
		agent("OpenHands", ".openhands/{settings,agent_settings,secrets,auth/*}.json"),
		agent("Cline", ".cline/{,data/,data/settings/}{providers,secrets}.json"),
		agent("Copilot", "github-copilot/{apps,hosts}.json"),
		{ID: "agent-credential", Tool: "Copilot", names: ".copilot/config.json", Strict: true, parse: parseJSON, pick: pickCopilot},
		keyed("agent-credential", "Continue", ".continue/config.yaml", parseYAML),
		keyed("agent-credential", "aider", "oauth-keys.env", shellLike.parse),
		{ID: "agent-credential", Tool: "Goose", names: "goose/secrets.yaml", Strict: true, parse: parseYAML, pick: everyValue},
		{ID: "agent-credential", Tool: "opencode", names: "opencode/{,mcp-}auth.json", Strict: true, parse: parseJSON, pick: pickAuth},

		// Names that say less, as when a file was moved out of its folder
		{ID: "saved-credential", names: "auth.json", parse: parseJSON, pick: withoutWords(pickAuth)},
		{ID: "saved-credential", names: "{.,}credentials.json oauth_creds.json accesstokens.json secrets.json", parse: parseJSON, pick: withoutWords(byKey())},
		{ID: "saved-credential", names: "credentials.toml", parse: parseTOML, pick: byKey()},
		{ID: "saved-credential", names: "credentials", parse: parseCredentials, pick: pickCredentials},
		{ID: "saved-credential", names: "hosts.yml", parse: parseYAML, pick: byKey()},
		{ID: maven.ID, Tool: maven.Tool, names: "settings{,-security}.xml", parse: parseXML, pick: pickMaven},
		{ID: "dotenv-secret", names: ".env{,.local,.development,.production,.staging,.*.local}", Mixed: true, parse: shellLike.parse, pick: byKey()},
	}, appFormats()...)
})
