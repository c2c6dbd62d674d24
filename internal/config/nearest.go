package config

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the setting that a mistyped name most likely means. It looks
// past case, separators, a missing "max" and a slip or two.
func Nearest(name string) (nearest string, found bool) {
	squeeze := strings.NewReplacer("-", "", "_", "", " ", "")
	typed := squeeze.Replace(strings.ToLower(name))

	// Two edits turn a short word into an unrelated one.
	allowedEdits := min(2, len(typed)/4)
	for _, s := range new(Config).settings() {
		known := squeeze.Replace(s.name)
		edits := min(levenshtein.ComputeDistance(typed, known), levenshtein.ComputeDistance("max"+typed, known))
		if edits <= allowedEdits {
			nearest, found, allowedEdits = s.name, true, edits-1
		}
	}
	return nearest, found
}
