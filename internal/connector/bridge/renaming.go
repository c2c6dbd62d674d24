package bridge

import (
	"strings"

	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A renaming gives the topics of one direction their names on the broker that they go to. The
// first rule that matches holds.
type renaming []rule

type rule struct{ pattern, from, to string }

func renamingOf(topics []definition.Topic, way direction) (r renaming) {
	for _, t := range topics {
		if goes, from, to := way(&t); goes && !t.Succession() {
			_, pattern := t.Under(from)
			r = append(r, rule{pattern, from, to})
		}
	}
	return r
}

// apply leaves a name as it is if no rule matches.
func (r renaming) apply(name string) (renamed string, matched bool) {
	for _, rule := range r {
		if !topic.Match(rule.pattern, name) {
			continue
		}
		if rest, found := strings.CutPrefix(name, rule.from); found {
			return rule.to + rest, true
		}
		return strings.TrimSuffix(rule.to, "/"), true // a/# matches a too
	}
	return name, false
}
