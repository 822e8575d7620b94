package dockerproxy

// createSecret notes a secret by name, since older Podmans drop its labels.
func (p *proxy) createSecret(c *call) error {
	if !p.daemon.isPodman() {
		return refusal("mount a file, as Compose does with its secrets", "a swarm's secrets are the whole cluster's")
	}
	name := c.param("name")
	if !c.libpod {
		body, err := c.document()
		if err != nil {
			return err
		}
		name = body.text("Name")
		c.setDocument(body)
	}
	o, err := p.inspect(p.life, "secret", name)
	switch {
	case isMissing(err) || err == nil && o.Name != name: // it was the start of an id
		err = p.note(func(n *notes) { n.Secrets[name] = true })
	case err == nil && !o.own:
		err = notOwn("secret", name)
	}
	if err != nil {
		return err
	}
	return pass(p, c)
}
