package limits

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes.
type Size int64

// The binary units of a Size.
const (
	KiB Size = 1 << 10
	MiB Size = 1 << 20
	GiB Size = 1 << 30
)

// ParseSize reads a size such as 16MiB, 1.5GB or 4096.
func ParseSize(text string) (Size, error) {
	// The library drops commas, so it would read 1,5GB as 15GB.
	if strings.Contains(text, ",") {
		return 0, fmt.Errorf("the comma in %.80q is ambiguous; write 1.5GB or 1500MB", text)
	}
	// It would also read 1.024, with a point between thousands, as one byte.
	if number := strings.TrimRight(text, "bB "); strings.Contains(number, ".") && strings.Trim(number, "0123456789.") == "" {
		return 0, fmt.Errorf("%.80q is not a whole number of bytes", text)
	}
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes > math.MaxInt64 {
		return 0, fmt.Errorf("%.80q is not a size such as 16MiB, 1GB or 4096", text)
	}
	return Size(bytes), nil
}

// String gives the size in the largest binary unit that divides it. It never
// rounds, so that a size just over a limit does not print as the limit.
func (s Size) String() string {
	unit, name := Size(1), "B"
	switch {
	case s == 0:
	case s%GiB == 0:
		unit, name = GiB, "GiB"
	case s%MiB == 0:
		unit, name = MiB, "MiB"
	case s%KiB == 0:
		unit, name = KiB, "KiB"
	}
	return strconv.FormatInt(int64(s/unit), 10) + name
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSize(string(text))
	return err
}
