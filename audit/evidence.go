package audit

// Evidence is what scrub saw a task do.
type Evidence struct {
	Tripwires   []string     `json:"tripwires,omitempty"`   // those that it opened
	Connections []Connection `json:"connections,omitempty"` // and refused look-ups, by destination
	// Unobserved says what it could have done without that showing here.
	Unobserved []string `json:"unobserved,omitempty"`

	Brokered []Broker `json:"brokered,omitempty"` // calls through scrub's broker, by entry

	Diff      *Outputs `json:"diff,omitempty"`
	Collected *Outputs `json:"collected,omitempty"`
	Captured  *Outputs `json:"captured,omitempty"`
}

// Connection totals a task's attempts on one destination.
type Connection struct {
	Destination string `json:"destination"` // HOST:PORT as the task named it, HOST:PORT/udp, or the NAME of a look-up
	Allowed     int    `json:"allowed"`
	Refused     int    `json:"refused"`
	Failed      int    `json:"failed,omitempty"` // were within the rules, and made no connection
	Why         string `json:"why,omitempty"`    // of the last that was refused, failed or broke off
	Unlisted    bool   `json:"unlisted,omitempty"`
	Wildcard    string `json:"wildcard,omitempty"` // the listed host that covers it, if none names it
	Sent        int64  `json:"sent"`
	Received    int64  `json:"received"`
}

// Broker totals a task's calls through one [[broker]] entry.
type Broker struct {
	Secret  string `json:"secret"` // the variable's name
	URL     string `json:"url"`
	Calls   int    `json:"calls"`            // that were passed on
	Failed  int    `json:"failed,omitempty"` // of those, the ones that brought no whole reply
	Masked  int    `json:"masked,omitempty"` // and the ones whose reply echoed the key
	Refused int    `json:"refused"`
	Why     string `json:"why,omitempty"` // of the last refusal or failure
}

// Command is one that `scrub exec` ran in a task.
type Command struct {
	Program  string `json:"program,omitempty"`
	Confined bool   `json:"confined,omitempty"`
	As       string `json:"as,omitempty"`
	Exit     int    `json:"exit"`
	CutOff   string `json:"cut_off,omitempty"`
}

// Link names a finished receipt, with the SHA-256 of its file. The first names none.
type Link struct {
	Run    string `json:"run,omitempty"`
	Digest string `json:"digest,omitempty"`
}

// Chain is the result of following the receipts' links.
type Chain struct {
	Schema    int      `json:"schema"`
	Intact    bool     `json:"intact"`
	Head      Link     `json:"head"`
	Receipts  int      `json:"receipts"`  // that the head vouches for
	Unchained int      `json:"unchained"` // older ones, which are held only against digests on the machine
	Faults    []string `json:"faults"`
}
