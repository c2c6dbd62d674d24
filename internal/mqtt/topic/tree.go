package topic

import "strings"

// A Tree holds one value for each filter, and finds those that match a name in
// time that depends on the name's depth, not on the number of filters.
//
// The zero Tree is empty. Any number of goroutines may read it at once; a
// change needs it alone. The zero V stands for "no value".
type Tree[V comparable] struct{ root node[V] }

// There is a node only where filters end or part, or before a wildcard. In a
// large tree, each costs a match several misses of the processor's cache.
type node[V comparable] struct {
	// tail is the literal levels that follow the one by which its parent knows it,
	// each with its slash in front.
	tail       string
	value      V
	literals   map[string]*node[V]
	plus, hash *node[V]
}

// cutBefore takes the first level from a name or filter, and leaves the slash to the rest.
func cutBefore(topic string) (level, rest string) {
	level, _, _ = cut(topic)
	return level, topic[len(level):]
}

// literalRun returns the levels at the start of rest that come before any wildcard.
func literalRun(rest string) string {
	for left := rest; left != ""; {
		level, after := cutBefore(left[1:])
		if wildcard(level) {
			return rest[:len(rest)-len(left)]
		}
		left = after
	}
	return rest
}

// commonBytes measures the whole levels with which both begin.
func commonBytes(tail, rest string) (size int) {
	for size < len(tail) && size < len(rest) {
		ours, _ := cutBefore(tail[size+1:])
		if theirs, _ := cutBefore(rest[size+1:]); ours != theirs {
			break
		}
		size += 1 + len(ours)
	}
	return size
}

// pass returns what follows the node's tail in rest, if it begins with that.
func (n *node[V]) pass(rest string) (after string, passed bool) {
	if n == nil {
		return "", false
	}
	after, passed = strings.CutPrefix(rest, n.tail)
	return after, passed && (after == "" || after[0] == '/')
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

// attach puts a child at the end of a path. The child may outlive the filter
// that the path is from, and must not keep all of that in memory.
func (n *node[V]) attach(path string, child *node[V]) {
	var level string
	level, child.tail = cutBefore(strings.Clone(path))
	n.setChild(level, child)
}

func (n *node[V]) hasValue() bool {
	var none V
	return n != nil && n.value != none
}

// Get returns the value of exactly this filter.
func (t *Tree[V]) Get(filter string) (value V) {
	for n := &t.root; ; {
		level, rest := cutBefore(filter)
		n = n.child(level)
		switch after, passed := n.pass(rest); {
		case !passed:
			return value
		case after == "":
			return n.value
		default:
			filter = after[1:]
		}
	}
}

// Set gives a filter its value.
func (t *Tree[V]) Set(filter string, value V) { t.root.set(filter, value) }

// Delete removes a filter, and the branches that only it needed.
func (t *Tree[V]) Delete(filter string) {
	var none V
	t.root.set(filter, none)
}

func (n *node[V]) set(filter string, value V) {
	level, rest := cutBefore(filter)
	child := n.child(level)
	if child == nil {
		child = new(node[V])
		n.attach(filter[:len(level)+len(literalRun(rest))], child)
	} else if common := commonBytes(child.tail, rest); common < len(child.tail) {
		fork := new(node[V])
		fork.attach(child.tail[common+1:], child)
		child = fork
		n.attach(filter[:len(level)+common], child)
	}
	if rest = rest[len(child.tail):]; rest != "" {
		child.set(rest[1:], value)
	} else {
		child.value = value
	}

	if child.hasValue() || child.plus != nil || child.hash != nil || len(child.literals) > 1 {
		return
	}
	n.setChild(level, nil)
	for next, only := range child.literals {
		n.attach(level+child.tail+"/"+next+only.tail, only)
	}
}

// Match appends to found the value of each filter that matches name.
func (t *Tree[V]) Match(found []V, name string) []V {
	return t.root.match(found, name, !system(name))
}

func (n *node[V]) match(found []V, name string, wildcards bool) []V {
	level, rest := cutBefore(name)
	children := [2]*node[V]{n.literals[level]}
	if wildcards {
		children[1] = n.plus
		found = n.hash.appendValue(found)
	}
	for _, child := range children {
		switch after, passed := child.pass(rest); {
		case !passed:
		case after != "":
			found = child.match(found, after[1:], true)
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
