// Package spelling finds the name that a mistyped one most likely means.
package spelling

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

var squeeze = strings.NewReplacer("-", "", "_", "", " ", "")

// Nearest looks past case, separators, a missing "max" and a slip or two.
func Nearest(name string, names []string) (nearest string, found bool) {
	const longest = 256 // the search takes time by the length, and no name comes near
	if len(name) > longest {
		return "", false
	}
	typed := squeeze.Replace(strings.ToLower(name))

	// Two edits turn a short word into an unrelated one.
	allowedEdits := min(2, len(typed)/4)
	for _, candidate := range names {
		known := squeeze.Replace(candidate)
		edits := min(levenshtein.ComputeDistance(typed, known), levenshtein.ComputeDistance("max"+typed, known))
		if edits <= allowedEdits {
			nearest, found, allowedEdits = candidate, true, edits-1
		}
	}
	return nearest, found
}
