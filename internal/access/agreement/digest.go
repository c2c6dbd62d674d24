package agreement

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
)

// Digest stands for a set of facts, whatever their order and however often each is given.
// It sorts facts in place.
func Digest(facts []string) string {
	slices.Sort(facts)
	sum := sha256.New()
	for _, fact := range slices.Compact(facts) {
		_, _ = fmt.Fprintf(sum, "%d:%s", len(fact), fact) // A hash takes everything.
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// Join gives the digests of several listeners that go by one name.
func Join(all []Digests) Digests {
	joined := make(Digests)
	for _, setting := range Settings() {
		var each []string
		for _, digests := range all {
			each = append(each, digests[setting])
		}
		if slices.Min(each) != slices.Max(each) {
			joined[setting] = Digest(each)
		} else if each[0] != "" {
			joined[setting] = each[0]
		}
	}
	return joined
}
