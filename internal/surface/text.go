package surface

import (
	"fmt"
	"strconv"
)

// Abridged returns the start of a list, and a count of the rest.
func Abridged(list []string) []string {
	const mostListed = 8
	if len(list) <= mostListed {
		return list
	}
	return append(list[:mostListed:mostListed], fmt.Sprintf("and %d more", len(list)-mostListed))
}

// Decimal writes an id or a port.
func Decimal(id uint32) string { return strconv.FormatUint(uint64(id), 10) }
