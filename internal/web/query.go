package web

import (
	"iter"
	"net/http"
	"net/url"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
)

// A parameter is one name and value of a query.
type parameter struct{ name, value string }

// parameters reads a query in its order. Unlike in a form, + stands for itself,
// since people type it for MQTT's wildcard.
func parameters(query string) iter.Seq2[parameter, error] {
	return func(yield func(parameter, error) bool) {
		for pair := range strings.SplitSeq(query, "&") {
			name, escaped, _ := strings.Cut(pair, "=")
			value, err := url.PathUnescape(escaped)
			if err != nil {
				err = api.Problemf(http.StatusBadRequest, "the parameter %.80q is not percent-encoded; write %% as %%25", name)
			}
			if pair != "" && !yield(parameter{name, value}, err) {
				return
			}
		}
	}
}

// once sets a parameter that must not be given twice, nor empty.
func (p parameter) once(field *string) error {
	switch {
	case *field != "":
		return api.Problemf(http.StatusBadRequest, "the parameter %s is given twice", p.name)
	case p.value == "":
		return p.empty()
	}
	*field = p.value
	return nil
}

func (p parameter) empty() error {
	return api.Problemf(http.StatusBadRequest, "the parameter %s is empty; in a URL, write # as %%23", p.name)
}

// unknown refuses a parameter: ignoring a misspelt one would do other than was asked.
func (p parameter) unknown(known string) error {
	return api.Problemf(http.StatusBadRequest, "unknown parameter %.80q; this route takes %s", p.name, known)
}

func parseQoS(text string) (byte, error) {
	switch text {
	case "":
		return 1, nil
	case "0", "1", "2":
		return text[0] - '0', nil
	}
	return 0, api.Problemf(http.StatusBadRequest, "qos is 0, 1 or 2, not %.80q", text)
}

func parseSwitch(name, text string) (bool, error) {
	switch strings.ToLower(text) {
	case "", "false", "0":
		return false, nil
	case "true", "1":
		return true, nil
	}
	return false, api.Problemf(http.StatusBadRequest, "%s is true or false, not %.80q", name, text)
}
