package web

import (
	"iter"
	"net/http"
	"net/url"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
)

// A Parameter is one name and value of a query.
type Parameter struct{ Name, Value string }

// Parameters reads a query in its order. Unlike in a form, + stands for itself,
// since people type it for MQTT's wildcard.
func Parameters(query string) iter.Seq2[Parameter, error] {
	return func(yield func(Parameter, error) bool) {
		for pair := range strings.SplitSeq(query, "&") {
			name, escaped, _ := strings.Cut(pair, "=")
			value, err := url.PathUnescape(escaped)
			if err != nil {
				err = api.Problemf(http.StatusBadRequest, "the parameter %.80q is not percent-encoded; write %% as %%25", name)
			}
			if pair != "" && !yield(Parameter{name, value}, err) {
				return
			}
		}
	}
}

// Once sets a parameter that must not be given twice, nor empty.
func (p Parameter) Once(field *string) error {
	switch {
	case *field != "":
		return api.Problemf(http.StatusBadRequest, "the parameter %s is given twice", p.Name)
	case p.Value == "":
		return p.empty()
	}
	*field = p.Value
	return nil
}

func (p Parameter) empty() error {
	return api.Problemf(http.StatusBadRequest, "the parameter %s is empty; in a URL, write # as %%23", p.Name)
}

// Unknown refuses a parameter: ignoring a misspelt one would do other than was asked.
func (p Parameter) Unknown(known string) error {
	return api.Problemf(http.StatusBadRequest, "unknown parameter %.80q; this route takes %s", p.Name, known)
}

// ParseQoS takes an empty text for 1.
func ParseQoS(text string) (byte, error) {
	switch text {
	case "":
		return 1, nil
	case "0", "1", "2":
		return text[0] - '0', nil
	}
	return 0, api.Problemf(http.StatusBadRequest, "qos is 0, 1 or 2, not %.80q", text)
}

// ParseSwitch takes an empty text for false.
func ParseSwitch(name, text string) (bool, error) {
	switch strings.ToLower(text) {
	case "", "false", "0":
		return false, nil
	case "true", "1":
		return true, nil
	}
	return false, api.Problemf(http.StatusBadRequest, "%s is true or false, not %.80q", name, text)
}
