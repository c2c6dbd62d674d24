package transport

import "testing"

// WithoutLoops has servers use streams until the test ends.
func WithoutLoops(t *testing.T) {
	newLoops = func() (*loops, error) { return nil, nil }
	t.Cleanup(func() { newLoops = startLoops })
}
