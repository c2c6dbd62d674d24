package topic

import "strings"

// A Tree holds one value for each filter, and finds those that match a name in
// time that depends on the name's depth, not on the number of filters.
//
// The zero Tree is empty. Any number of goroutines may read it at once; a
// change needs it alone. The zero V stands for "no value".
type Tree[V comparable] struct{ root node[V] }

type node[V comparable] struct {
	value      V
	literals   map[string]*node[V]
	plus, hash *node[V]
}

func (n *node[V]) child(level string) *node[V] {
	switch level {
	case "+":
		return n.plus
	case "#":
		return n.hash
	}
	return n.literals[level]
}

// setChild adds a child, or with nil removes one.
func (n *node[V]) setChild(level string, child *node[V]) {
	switch {
	case level == "+":
		n.plus = child
	case level == "#":
		n.hash = child
	case child == nil:
		if delete(n.literals, level); len(n.literals) == 0 {
			n.literals = nil
		}
	case n.literals == nil:
		n.literals = map[string]*node[V]{level: child}
	default:
		n.literals[level] = child
	}
}

func (n *node[V]) hasValue() bool {
	var none V
	return n != nil && n.value != none
}

// Get returns the value of exactly this filter.
func (t *Tree[V]) Get(filter string) (value V) {
	n := &t.root
	for more := true; more; {
		var level string
		level, filter, more = cut(filter)
		if n = n.child(level); n == nil {
			return value
		}
	}
	return n.value
}

// Set gives a filter its value.
func (t *Tree[V]) Set(filter string, value V) { t.root.set(filter, value) }

// Delete removes a filter, and the branches that only it needed.
func (t *Tree[V]) Delete(filter string) {
	var none V
	t.root.set(filter, none)
}

func (n *node[V]) set(filter string, value V) {
	level, rest, more := cut(filter)
	child := n.child(level)
	if child == nil {
		child = new(node[V])
		// The node may outlive this filter, and must not keep all of it in memory.
		n.setChild(strings.Clone(level), child)
	}
	if more {
		child.set(rest, value)
	} else {
		child.value = value
	}
	if !child.hasValue() && child.literals == nil && child.plus == nil && child.hash == nil {
		n.setChild(level, nil)
	}
}

// Match appends to found the value of each filter that matches name.
func (t *Tree[V]) Match(found []V, name string) []V {
	return t.root.match(found, name, !system(name))
}

func (n *node[V]) match(found []V, name string, wildcards bool) []V {
	level, rest, more := cut(name)
	children := [2]*node[V]{n.literals[level]}
	if wildcards {
		children[1] = n.plus
		found = n.hash.appendValue(found)
	}
	for _, child := range children {
		switch {
		case child == nil:
		case more:
			found = child.match(found, rest, true)
		default:
			found = child.hash.appendValue(child.appendValue(found)) // "a/#" matches "a"
		}
	}
	return found
}

func (n *node[V]) appendValue(found []V) []V {
	if n.hasValue() {
		return append(found, n.value)
	}
	return found
}
