package auth

import (
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// anyLevel is a level that no rule spells out and no name in a pattern equals.
const anyLevel = "+"

// RefusesUnreadable reports whether a subscription is refused if CheckFilter denies it.
func (r *Rights) RefusesUnreadable() bool { return r != nil && r.policy.refuseUnreadable }

// CheckFilter denies a valid filter if the rules let the client read no topic
// that it matches. It does not consult the hook.
func (r *Rights) CheckFilter(filter string) Verdict {
	if r == nil {
		return Allow
	}
	search, trees := readableSearch{rights: r, filter: filter}, []*ruleNode{r.own, r.patterns}
	switch roles := r.granted(); {
	case roles != nil:
		search.levels, trees = roles.levels, roles.trees
	case r.policy.acl == nil:
		return Allow
	default:
		search.levels = r.policy.acl.levels
	}
	if slices.ContainsFunc(trees, func(tree *ruleNode) bool { return search.walk(tree, "", filter) }) {
		return Allow
	}
	return Deny
}

// A readableSearch looks for one readable topic under a filter.
//
// For each grant that overlaps the filter it tries the overlap's most general
// topics, which have anyLevel wherever both have a wildcard. A denial that
// matches such a topic matches every topic of the overlap with as many levels,
// so if all of them are denied, the whole overlap is.
type readableSearch struct {
	rights *Rights
	filter string
	levels int // of the deepest rule
}

// walk searches the rules at and under n. path is the topic so far, and rest is
// the part of the filter that it has not used up.
func (s readableSearch) walk(n *ruleNode, path, rest string) bool {
	if n == nil {
		return false
	}
	if n.exact&mayRead != 0 && s.readable(path) || n.below&mayRead != 0 && s.readableBelow(path, rest) {
		return true
	}
	if n.plus != nil {
		level, _, _ := strings.Cut(rest, "/")
		if level == "#" {
			level = anyLevel
		}
		if s.step(n.plus, path, rest, level) {
			return true
		}
	}
	for i, child := range n.names {
		if child != nil && s.step(child, path, rest, s.rights.names.text[i]) {
			return true
		}
	}
	for _, child := range n.literals {
		if s.step(child, path, rest, child.label) {
			return true
		}
	}
	return false
}

// step adds text to the path and walks on, if the filter can match it. A + stays
// at the head of rest until its level ends.
func (s readableSearch) step(child *ruleNode, path, rest, text string) bool {
	for i := 0; i < len(text) && rest != "#"; i++ {
		if strings.HasPrefix(rest, "+") {
			if text[i] != '/' {
				continue
			}
			rest = rest[1:]
		}
		if rest == "" || rest[0] != text[i] {
			return false
		}
		rest = rest[1:]
	}
	return s.walk(child, path+text, rest)
}

// readableBelow tries the topics of a grant that ends in "/#" at path.
func (s readableSearch) readableBelow(path, rest string) bool {
	if rest == "#" {
		rest = "/#"
	}
	rest, open := strings.CutSuffix(strings.TrimPrefix(rest, "+"), "/#")
	path += rest // whose every + is anyLevel
	if !open {
		return s.readable(path)
	}
	// Past the deepest rule, one more level changes nothing.
	for range s.levels + 1 {
		if s.readable(path) {
			return true
		}
		path += "/" + anyLevel
	}
	return false
}

func (s readableSearch) readable(name string) bool {
	return name != "" && topic.Match(s.filter, name) && s.rights.CheckFile(Read, name) == Allow
}
