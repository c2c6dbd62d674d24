// Package seeds says which seeds a seeded test runs.
package seeds

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"testing"
)

// Chosen reads HEIRMQ_TEST_SEEDS, which is a count or a range such as 50-99. End is one past the last.
func Chosen(t *testing.T, byDefault string) (first, end uint64) {
	t.Helper()
	number := func(text string) uint64 {
		n, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			t.Fatalf("HEIRMQ_TEST_SEEDS: %v", err)
		}
		return n
	}
	from, to, isRange := strings.Cut(cmp.Or(os.Getenv("HEIRMQ_TEST_SEEDS"), byDefault), "-")
	if !isRange {
		return 0, number(from)
	}
	first, last := number(from), number(to)
	if last < first {
		t.Fatalf("HEIRMQ_TEST_SEEDS ends at %d, before it begins", last)
	}
	return first, last + 1
}
