package rules

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// Duration is a time.Duration written as text, such as "90m", "24h" or "30d".
type Duration time.Duration

const day = 24 * time.Hour

// UnmarshalText reads Go's syntax for durations, after an optional whole count
// of days. It refuses a negative duration.
func (d *Duration) UnmarshalText(text []byte) error {
	bad := fmt.Errorf("%.40q is not a duration", text)
	rest, total := string(text), time.Duration(0)
	if count, after, ok := strings.Cut(rest, "d"); ok {
		days, err := strconv.ParseUint(count, 10, 63)
		if err != nil || days > uint64(math.MaxInt64/day) {
			return bad
		}
		total, rest = time.Duration(days)*day, after
		if rest == "" {
			rest = "0"
		}
	}
	part, err := time.ParseDuration(rest)
	if err != nil || part < 0 || total+part < 0 {
		return bad
	}
	*d = Duration(total + part)
	return nil
}

// MarshalText writes what UnmarshalText reads.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// String writes the duration without trailing zero units, and two or more
// whole days as days.
func (d Duration) String() string {
	length := time.Duration(d)
	if length > day && length%day == 0 {
		return fmt.Sprintf("%dd", length/day)
	}
	text := length.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Size is a count of bytes written as text, such as "512MiB".
type Size int64

// sizeUnits has the unit that String prefers first.
var sizeUnits = []struct {
	name  string
	bytes Size
}{
	{"TiB", 1 << 40}, {"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}, {"B", 1}, {"", 1},
	{"TB", 1e12}, {"GB", 1e9}, {"MB", 1e6}, {"KB", 1e3},
	{"T", 1 << 40}, {"G", 1 << 30}, {"M", 1 << 20}, {"K", 1 << 10},
}

// UnmarshalText reads a decimal number and a unit in any case. KiB and K are
// 1024 bytes and KB is 1000, and so on up to TiB. No unit means bytes.
func (s *Size) UnmarshalText(text []byte) error {
	unit := strings.TrimLeft(string(text), "0123456789.")
	number := string(text[:len(text)-len(unit)])
	for _, u := range sizeUnits {
		if len(number) > 40 || !strings.EqualFold(strings.TrimSpace(unit), u.name) {
			continue
		}
		if n, ok := new(big.Rat).SetString(number); ok {
			n.Mul(n, big.NewRat(int64(u.bytes), 1))
			// A fraction of one byte must not become zero, which means the default.
			if bytes := new(big.Int).Quo(n.Num(), n.Denom()); bytes.IsInt64() && bytes.Sign() == n.Sign() {
				*s = Size(bytes.Int64())
				return nil
			}
		}
	}
	return fmt.Errorf("%.40q is not a size", text)
}

// MarshalText writes what UnmarshalText reads.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// String writes the size exactly, in the largest binary unit that divides it.
func (s Size) String() string {
	for _, u := range sizeUnits {
		if s != 0 && s%u.bytes == 0 {
			return fmt.Sprintf("%d%s", s/u.bytes, u.name)
		}
	}
	return "0B"
}
