package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

// The starts of a tag's source.
const (
	claimPrefix       = "jwt:"
	certificatePrefix = "cert:"
)

func tagKeys(field *[]string) value { return textList(field, "KEY", tag.CheckKey) }

// table makes the value of a map that a list sets, one text for each entry.
func table[V ~string](field *map[string]V, placeholder string, split func(text string) (name, entry string), check func(name, entry string) error) value {
	return value{
		kind:        kindList,
		placeholder: placeholder,
		set: func(texts []string, _ string) error {
			*field = make(map[string]V, len(texts))
			for _, text := range texts {
				name, entry := split(text)
				name = strings.TrimSpace(name)
				if earlier, repeated := (*field)[name]; repeated {
					return fmt.Errorf("%.80q would replace %.80q; keep one of them", text, string(earlier))
				}
				(*field)[name] = V(strings.TrimSpace(entry))
			}
			return nil
		},
		check: func() error {
			for _, name := range slices.Sorted(maps.Keys(*field)) {
				if err := check(name, string((*field)[name])); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func tagSources(field *map[string]string) value {
	split := func(text string) (key, source string) {
		key, source, _ = strings.Cut(text, "=")
		return key, source
	}
	return table(field, "KEY=SOURCE", split, func(key, source string) error {
		if subjectField, found := strings.CutPrefix(source, certificatePrefix); found {
			return cmp.Or(tag.CheckKey(key), oneOf(subjectField, "CN", "O", "OU", "L", "ST", "C"))
		}
		if claim, found := strings.CutPrefix(source, claimPrefix); !found || claim == "" {
			return fmt.Errorf("%.80q needs a source, as in region=jwt:region or site=cert:OU", key)
		}
		return tag.CheckKey(key)
	})
}

func strategies(field *map[string]Strategy) value {
	// A group's name may hold "=", and a strategy's does not.
	split := func(text string) (group, strategy string) {
		last := strings.LastIndex(text, "=")
		return text[:max(last, 0)], strings.ToLower(text[last+1:])
	}
	return table(field, "[GROUP=]STRATEGY", split, func(group, strategy string) error {
		if strings.ContainsAny(group, "/+#") {
			return fmt.Errorf("%.80q is not a group's name, which is the GROUP of $share/GROUP/FILTER", group)
		}
		return oneOf(strategy, string(StrategyRoundRobin), string(StrategyLeastInFlight), string(StrategyStickyPublisher), string(StrategyStickyTopic))
	})
}
