package daemon

// The ids of a user manager's items start with these.
const (
	unitPrefix = "systemd unit "
	envPrefix  = "systemd variable "
)
