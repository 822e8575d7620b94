"""A sandbox for Inspect AI. `provider` is the sandbox, and `client` drives scrub without Inspect."""
