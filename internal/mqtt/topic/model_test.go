package topic

import (
	"math/rand/v2"
	"slices"
	"strings"
)

// modelMatch is the specification's rule, written to be read rather than to be fast.
func modelMatch(filter, name string) bool {
	if strings.HasPrefix(name, "$") && (filter[0] == '+' || filter[0] == '#') {
		return false
	}
	wants, levels := strings.Split(filter, "/"), strings.Split(name, "/")
	if last := len(wants) - 1; wants[last] == "#" {
		wants, levels = wants[:last], levels[:min(last, len(levels))]
	}
	return slices.EqualFunc(wants, levels, func(want, level string) bool { return want == "+" || want == level })
}

// awkwardLevels sort on both sides of '$' and of '/', and around "a/".
var awkwardLevels = []string{"", "a", "a!", "a-b", "a.", "a0", "b", "!", "$", "$SYS", "%", "0", "é"}

// randomTopic draws often from the first few levels, so that topics meet.
func randomTopic(random *rand.Rand, wildcards bool) string {
	levels := make([]string, 1+random.IntN(4))
	for i := range levels {
		switch {
		case wildcards && i == len(levels)-1 && random.IntN(4) == 0:
			levels[i] = "#"
		case wildcards && random.IntN(3) == 0:
			levels[i] = "+"
		default:
			levels[i] = awkwardLevels[random.IntN(1+random.IntN(len(awkwardLevels)))]
		}
	}
	if topic := strings.Join(levels, "/"); topic != "" {
		return topic
	}
	return "/"
}

func randomName(random *rand.Rand) string   { return randomTopic(random, false) }
func randomFilter(random *rand.Rand) string { return randomTopic(random, true) }
