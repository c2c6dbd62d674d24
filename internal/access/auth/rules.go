package auth

import "strings"

// access is what the rules that match a topic say, all together.
type access byte

const (
	mayRead  access = 1 << Read
	mayWrite access = 1 << Write
	// Each action has a denial of its own, this many bits higher.
	denialShift = 2
	denied      = (mayRead | mayWrite) << denialShift
)

// The two names that a pattern can hold.
const (
	clientName = iota // %c
	userName          // %u
	nameCount
)

// names are what a client fills a pattern in with. An empty one matches nothing.
type names struct {
	text [nameCount]string
	// effect is the part of a rule's access that counts if the rule uses that name.
	effect [nameCount]access
}

// A ruleNode is a node of a radix tree of filters, which reads a topic once
// however many rules there are.
//
// It branches on bytes, not on levels like topic.Tree, because a name can be part
// of a level, as in "sensor-%c". So one tree serves every client, and no pattern
// is ever expanded.
type ruleNode struct {
	// label is the text that leads here from the parent, if that is a literal.
	label string
	// initials holds the first byte of each literal's label.
	initials string
	literals []*ruleNode
	plus     *ruleNode
	names    [nameCount]*ruleNode
	// exact is of the rules that end here, and below of those that end here with "/#".
	exact, below access
}

// add inserts a valid filter.
func (n *ruleNode) add(filter string, pattern bool, granted access) {
	if filter == "#" {
		filter = "+/#" // which matches the same topics
	}
	filter, below := strings.CutSuffix(filter, "/#")
	start := 0
	for i := 0; i < len(filter); i++ {
		switch {
		case filter[i] == '+':
			n = orNew(&n.literal(filter[start:i]).plus)
		case pattern && strings.HasPrefix(filter[i:], "%c"):
			n = orNew(&n.literal(filter[start:i]).names[clientName])
			i++
		case pattern && strings.HasPrefix(filter[i:], "%u"):
			n = orNew(&n.literal(filter[start:i]).names[userName])
			i++
		default:
			continue
		}
		start = i + 1
	}
	if n = n.literal(filter[start:]); below {
		n.below |= granted
	} else {
		n.exact |= granted
	}
}

func orNew(child **ruleNode) *ruleNode {
	if *child == nil {
		*child = new(ruleNode)
	}
	return *child
}

// literal finds or makes the node that text leads to.
func (n *ruleNode) literal(text string) *ruleNode {
	for text != "" {
		i := strings.IndexByte(n.initials, text[0])
		if i < 0 {
			i = len(n.literals)
			n.initials += text[:1]
			n.literals = append(n.literals, &ruleNode{label: text})
		}
		child, shared := n.literals[i], 0
		for shared < min(len(text), len(child.label)) && text[shared] == child.label[shared] {
			shared++
		}
		if shared < len(child.label) {
			child.label = child.label[shared:]
			child = &ruleNode{label: text[:shared], initials: child.label[:1], literals: []*ruleNode{child}}
			n.literals[i] = child
		}
		n, text = child, text[shared:]
	}
	return n
}

// match gives the access of every rule that matches a topic. n is a root, or nil.
func (n *ruleNode) match(topic string, names *names) access {
	if n == nil {
		return 0
	}
	if topic == "" || topic[0] != '$' {
		return n.matchRest(topic, names)
	}
	// Only a rule that spells out the $ grants a $ topic: not a wildcard, and not
	// "%c/#" for a client that calls itself $SYS.
	found := n.matchNames(topic, names) & denied
	if child := n.follow(topic); child != nil {
		found |= child.matchRest(topic[len(child.label):], names)
	}
	return found
}

func (n *ruleNode) matchRest(rest string, names *names) (found access) {
	for {
		if rest == "" {
			found |= n.exact | n.below
		} else if rest[0] == '/' {
			found |= n.below
		}
		if n.plus != nil {
			end := strings.IndexByte(rest, '/')
			if end < 0 {
				end = len(rest)
			}
			found |= n.plus.matchRest(rest[end:], names)
		}
		if n.names[clientName] != nil || n.names[userName] != nil {
			found |= n.matchNames(rest, names)
		}
		if n = n.follow(rest); n == nil {
			return found
		}
		rest = rest[len(n.label):]
	}
}

func (n *ruleNode) matchNames(rest string, names *names) (found access) {
	for i, child := range n.names {
		if name := names.text[i]; child != nil && name != "" && strings.HasPrefix(rest, name) {
			found |= child.matchRest(rest[len(name):], names) & names.effect[i]
		}
	}
	return found
}

// follow returns the literal that rest starts with, or nil.
func (n *ruleNode) follow(rest string) *ruleNode {
	if rest == "" {
		return nil
	}
	for i := range len(n.initials) {
		if n.initials[i] == rest[0] {
			if child := n.literals[i]; strings.HasPrefix(rest, child.label) {
				return child
			}
			break
		}
	}
	return nil
}
