package tag

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A Patch changes some of a client's keys, and leaves the others.
type Patch struct {
	// Set gives keys these values and no others.
	Set Set `json:"set,omitzero"`
	// Remove takes values from keys. A key with nil goes whole.
	Remove map[string][]string `json:"remove,omitempty"`
}

// Check says why a patch could apply to no tags, or returns nil.
func (p Patch) Check() error {
	if p.Set.Empty() && len(p.Remove) == 0 {
		return errors.New("there is nothing to set or remove")
	}
	if len(p.Remove) > MaxKeys {
		return fmt.Errorf("%d keys to remove are more than the limit of %d a client", len(p.Remove), MaxKeys)
	}
	for key, values := range p.Remove {
		switch {
		case p.Set.Values(key) != nil:
			return fmt.Errorf("key %q is both set and removed", key)
		case values != nil && len(values) == 0:
			return fmt.Errorf("key %.200q has no values to remove; null removes the whole key", key)
		}
	}
	return nil
}

// Apply returns the tags after the patch. All that it removes must be there.
func (p Patch) Apply(to Set) (Set, error) {
	tags := to.Map()
	for _, key := range slices.Sorted(maps.Keys(p.Remove)) {
		held, found := to.find(key)
		if !found {
			return Set{}, fmt.Errorf("it has no key %.200q", key)
		}
		unwanted := make(map[string]bool)
		for _, value := range p.Remove[key] {
			if !held.has(value) {
				return Set{}, fmt.Errorf("it has no value %.300q for key %q", value, key)
			}
			unwanted[value] = true
		}
		tags[key] = slices.DeleteFunc(tags[key], func(value string) bool { return len(unwanted) == 0 || unwanted[value] })
		if len(tags[key]) == 0 {
			delete(tags, key)
		}
	}
	maps.Copy(tags, p.Set.Map())
	return NewSet(tags)
}
