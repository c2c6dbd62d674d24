package admin

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
)

const (
	defaultPageItems = 100
	maxPageItems     = 10_000
)

// readQuery refuses a parameter that is not among known: ignoring a misspelt
// one would answer, or delete, more than was asked for.
func (c *call) readQuery(known []string) (err error) {
	// Monitoring tools add parameters of their own.
	if !strings.HasPrefix(c.URL.Path, "/api/") {
		return nil
	}
	if c.query, err = url.ParseQuery(c.URL.RawQuery); err != nil {
		return api.Problemf(http.StatusBadRequest, "the query: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(c.query)) {
		if !slices.Contains(known, name) {
			return api.Problemf(http.StatusBadRequest, "unknown parameter %.80q; this route takes %q", name, known)
		}
		if len(c.query[name]) > 1 {
			return api.Problemf(http.StatusBadRequest, "the parameter %q is given twice", name)
		}
	}
	c.paging.After = c.query.Get("after")
	c.paging.Limit, err = c.count("limit", defaultPageItems, maxPageItems)
	return err
}

// count reads a parameter that is a number from 1 to most.
func (c *call) count(name string, byDefault, most int) (int, error) {
	text := c.query.Get(name)
	if text == "" {
		return byDefault, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		return 0, api.Problemf(http.StatusBadRequest, "%s is a number from 1 to %d, not %.80q", name, most, text)
	}
	return n, nil
}

// whether reads a parameter that is true or false; nil if it is not given.
func (c *call) whether(name string) (given *bool, _ error) {
	if text := c.query.Get(name); text != "" {
		value, err := strconv.ParseBool(text)
		if err != nil {
			return nil, api.Problemf(http.StatusBadRequest, "%s is true or false, not %.80q", name, text)
		}
		given = &value
	}
	return given, nil
}

// filter returns the topic filter of the query. In a query + means a space, so
// the wildcard as people type it would quietly match nothing.
func (c *call) filter() (string, error) {
	filter := c.query.Get("filter")
	if slices.Contains(strings.Split(filter, "/"), " ") && !strings.Contains(c.URL.RawQuery, "%20") {
		return "", api.Problemf(http.StatusBadRequest, "in a query, write the wildcard + as %%2B, # as %%23, and a space as %%20")
	}
	return filter, nil
}
