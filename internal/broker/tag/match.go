package tag

import (
	"fmt"
	"strconv"
	"strings"
)

// Matches reports whether, for each of keys, both clients have the key and some
// value of the subscriber's accepts some value of the publisher's. With no keys
// the subscription is not tagged, and everything matches.
func Matches(keys Keys, subscriber, publisher Set) bool {
	_, failed := failedKey(keys, subscriber, publisher)
	return !failed
}

// Mismatch says why Matches is false, naming the first key that failed. It
// returns "" if they match.
func Mismatch(keys Keys, subscriber, publisher Set) string {
	key, failed := failedKey(keys, subscriber, publisher)
	if !failed {
		return ""
	}
	wanted, subscriberHas := subscriber.find(key)
	offered, publisherHas := publisher.find(key)
	switch {
	case key == Any:
		return "the subscriber has no tags"
	case !subscriberHas:
		return fmt.Sprintf("the subscriber has no tag %q", key)
	case !publisherHas:
		return fmt.Sprintf("the publisher has no tag %q", key)
	}
	return fmt.Sprintf("tag %q does not match: the publisher has %s and the subscriber accepts %s",
		key, describeValues(offered), describeValues(wanted))
}

func failedKey(keys Keys, subscriber, publisher Set) (key string, failed bool) {
	if keys.all() {
		for wanted := range subscriber.fields() {
			if offered, _ := publisher.find(wanted.key); !wanted.acceptsSome(offered) {
				return wanted.key, true
			}
		}
		return Any, subscriber.Empty()
	}
	for _, key := range keys {
		wanted, _ := subscriber.find(key)
		if offered, _ := publisher.find(key); !wanted.acceptsSome(offered) {
			return key, true
		}
	}
	return "", false
}

func describeValues(f field) string {
	const mostShown = 5
	shown := make([]string, min(f.count(), mostShown))
	for i := range shown {
		shown[i] = strconv.Quote(f.value(i))
	}
	text := strings.Join(shown, ", ")
	if more := f.count() - len(shown); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
