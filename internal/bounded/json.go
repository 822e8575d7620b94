package bounded

// JSONLimits is the most that a document may hold.
type JSONLimits struct {
	Items   int // of all lists together; an empty list or object counts as one
	Members int // of all objects together
}

// CheckJSON refuses a document that is over the limits. Decoded, an item of three
// bytes can take hundreds. It leaves faults of syntax to the decoder.
func CheckJSON(text []byte, most JSONLimits) error {
	values, members, inString := 0, 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == ',', c == '[', c == '{':
			values++
		case c == ':':
			members++
		}
	}
	if members > most.Members || values-members > most.Items {
		return Excess{}
	}
	return nil
}
