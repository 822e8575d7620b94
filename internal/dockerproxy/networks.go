package dockerproxy

func (p *proxy) createNetwork(c *call) error {
	body, err := c.document()
	if err != nil {
		return err
	}
	if body.get("Ingress") == true || body.text("Scope") == "swarm" || body.text("Driver") == "overlay" {
		return refusal("use a bridge network", "a swarm's networks are the whole cluster's")
	}
	p.newRewrite().label(body)
	if !c.libpod { // a second network of one name would make the first ambiguous
		body.set("CheckDuplicate", true)
	}
	c.setDocument(body)
	return show(p, c)
}

// connectContainer lets the task's containers join and leave any network.
func (p *proxy) connectContainer(c *call) error {
	body, err := c.document()
	if err != nil {
		return err
	}
	o, err := p.permitted("container", body.text("Container"), toUse)
	if err != nil {
		return err
	}
	body.set("Container", o.ID)
	c.setDocument(body)
	return pass(p, c)
}
