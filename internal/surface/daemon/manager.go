package daemon

// The ids of a user manager's items start with these.
const (
	managerID  = "systemd manager"
	unitPrefix = "systemd unit "
	envPrefix  = "systemd variable "
)
