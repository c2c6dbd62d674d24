package tag

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Prefix begins a tagged filter: $tag/KEYS/FILTER.
const Prefix = "$tag/"

// Keys are the keys that a subscription matches on, sorted. Keys{"*"} is every
// key that the subscriber has, and nil means that the subscription is not tagged.
type Keys []string

// NewKeys checks, sorts and de-duplicates a list of keys. An empty list gives nil.
func NewKeys(list []string) (Keys, error) {
	keys := Keys(slices.Compact(slices.Sorted(slices.Values(list))))
	if len(keys) > MaxKeys {
		return nil, fmt.Errorf("%d tag keys are more than the limit of %d", len(keys), MaxKeys)
	}
	if keys.all() {
		return keys, nil
	}
	for _, key := range keys {
		if key == Any {
			return nil, errors.New("* stands for every tag key, so it cannot be listed with others")
		}
		if err := CheckKey(key); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// ParseKeys reads "region,line" or "*". Spaces around a key are ignored.
func ParseKeys(text string) (Keys, error) {
	list := strings.SplitN(text, ",", MaxKeys+1)
	if len(list) > MaxKeys {
		return nil, fmt.Errorf("there are more tag keys than the limit of %d", MaxKeys)
	}
	for i, key := range list {
		list[i] = strings.Trim(key, " ")
	}
	return NewKeys(list)
}

// String returns the form that ParseKeys reads.
func (k Keys) String() string { return strings.Join(k, ",") }

func (k Keys) all() bool { return len(k) == 1 && k[0] == Any }

// SplitFilter takes $tag/KEYS/FILTER apart. A filter without Prefix comes back
// whole, with nil keys. The caller checks that rest is a valid topic filter.
func SplitFilter(filter string) (keys Keys, rest string, err error) {
	tagged, found := strings.CutPrefix(filter, Prefix)
	if !found {
		return nil, filter, nil
	}
	list, rest, _ := strings.Cut(tagged, "/")
	switch {
	case rest == "":
		return nil, "", errors.New("a tagged filter is $tag/KEYS/FILTER, and this one has no FILTER")
	case strings.HasPrefix(rest, Prefix):
		return nil, "", errors.New("a filter has only one $tag/; list several keys as in $tag/region,line/FILTER")
	case strings.HasPrefix(rest, "$share/"):
		return nil, "", errors.New("$share comes before $tag: $share/GROUP/$tag/KEYS/FILTER")
	}
	if keys, err = ParseKeys(list); err != nil {
		return nil, "", err
	}
	return keys, rest, nil
}

// CheckKey refuses a key that could not be written in a filter, a list of keys or key=value.
func CheckKey(key string) error {
	switch {
	case key == "":
		return errors.New("a tag key is empty")
	case len(key) > MaxKeyBytes:
		return fmt.Errorf("a tag key is longer than the limit of %d bytes", MaxKeyBytes)
	case !utf8.ValidString(key):
		return fmt.Errorf("the tag key %q is not UTF-8", key)
	case strings.ContainsAny(key, "/+#,=*") || strings.ContainsFunc(key, unicode.IsControl):
		return fmt.Errorf("the tag key %q holds a control character or one of / + # , = *", key)
	case key[0] == ' ' || key[len(key)-1] == ' ':
		return fmt.Errorf("the tag key %q begins or ends with a space", key)
	}
	return nil
}
