package config

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// redisURL never quotes its value, which may hold a password.
func redisURL(field *string) value {
	return scalar(field, kindText, "URL", asTyped, func(text string) error {
		if text == "" {
			return nil
		}
		return backplane.CheckURL(text)
	})
}

// identifier is a name that is safe inside a Redis key, where braces would
// choose the hash slot and a colon could run into another cluster's keys.
func identifier(field *string) value {
	const maxBytes = 64
	foreign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.", r)
	}
	return scalar(field, kindText, "NAME", asTyped, func(name string) error {
		if name == "" || len(name) > maxBytes || strings.ContainsFunc(name, foreign) {
			return fmt.Errorf(`%.80q is not a name of 1 to %d ASCII letters, digits, "-", "_" and "."`, name, maxBytes)
		}
		return nil
	})
}

func topicFilters(field *[]string) value {
	return value{
		kind:        kindList,
		placeholder: "FILTER",
		set: func(texts []string, _ string) error {
			*field = append([]string(nil), texts...)
			return nil
		},
		check: func() error {
			for _, filter := range *field {
				if err := topic.CheckFilter(filter, math.MaxUint16); err != nil {
					return fmt.Errorf("%.80q is not a topic filter: %w", filter, err)
				}
			}
			if reserved := slices.IndexFunc(*field, func(filter string) bool { return filter[0] == '$' }); reserved >= 0 {
				return fmt.Errorf("%.80q starts with $, and such topics are the broker's own", (*field)[reserved])
			}
			return nil
		},
	}
}
