package tag

import (
	"errors"
	"fmt"
	"slices"
)

// Move takes values of one key from one client's tags and gives them to
// another's. Each must be one of from's values as written: a range moves whole.
func Move(key string, values []string, from, to Set) (newFrom, newTo Set, err error) {
	if len(values) == 0 {
		return Set{}, Set{}, errors.New("there are no values to move")
	}
	held, found := from.find(key)
	if !found {
		return Set{}, Set{}, fmt.Errorf("the client to move from has no tag %q", key)
	}
	moving := make(map[string]bool, len(values))
	for _, value := range values {
		if !held.has(value) {
			return Set{}, Set{}, fmt.Errorf("the client to move from has no value %q for tag %q; it has %s",
				value, key, describeValues(held))
		}
		moving[value] = true
	}
	kept := slices.DeleteFunc(held.values(), func(value string) bool { return moving[value] })
	if newFrom, err = from.With(key, kept); err != nil {
		return Set{}, Set{}, err
	}
	if newTo, err = to.With(key, append(to.Values(key), values...)); err != nil {
		return Set{}, Set{}, err
	}
	return newFrom, newTo, nil
}
