package topic

// A Cursor walks a [Tree] in steps, between which the tree may change. It may then miss filters,
// and give some that the tree does not have.
type Cursor[V comparable] struct{ ahead []branch[V] }

// A branch is a node, and the way to it: its parent's filter with a slash, and its level.
type branch[V comparable] struct {
	node          *node[V]
	parent, level string
}

// Cursor returns one that is before the first filter.
func (t *Tree[V]) Cursor() *Cursor[V] {
	c := new(Cursor[V])
	c.enter(&t.root, "")
	return c
}

func (c *Cursor[V]) enter(n *node[V], path string) {
	for level, child := range n.literals {
		c.ahead = append(c.ahead, branch[V]{child, path, level})
	}
	for _, level := range []string{"+", "#"} {
		if child := n.child(level); child != nil {
			c.ahead = append(c.ahead, branch[V]{child, path, level})
		}
	}
}

// Next returns another filter, in no order, or reports that the walk is over.
func (c *Cursor[V]) Next() (filter string, value V, found bool) {
	for len(c.ahead) > 0 {
		b := c.ahead[len(c.ahead)-1]
		c.ahead = c.ahead[:len(c.ahead)-1]
		filter = b.parent + b.level + b.node.tail
		if c.enter(b.node, filter+"/"); b.node.hasValue() {
			return filter, b.node.value, true
		}
	}
	return "", value, false
}
