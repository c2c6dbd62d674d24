// Package allowlist decides which URLs the broker may call. It compares parsed
// URLs, never text, and refuses any URL that two servers could read differently.
// A URL may hold a secret, so no error quotes more than its scheme and host.
package allowlist

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const maxURLBytes = 4096

// ErrNotListed is the kind of error for a sound URL that no entry covers.
var ErrNotListed = errors.New("not on the broker's allow-list")

// A List is a set of places. The zero List allows nothing.
type List struct {
	kind   Kind
	places []place
}

// A Kind is what a list is for.
type Kind int

// The kinds, each of which has a setting.
const (
	// Web is for webhooks and SOAP.
	Web Kind = iota
	// Connectors is for the bridges that are defined through the API.
	Connectors
)

var kinds = [...]struct {
	setting, example string
	usualPorts       map[string]string
}{
	Web:        {"web-allow-urls", "https://example.com/path", map[string]string{"http": "80", "https": "443"}},
	Connectors: {"connector-allow-urls", "mqtts://hub.example.com:8883, with mqtt, mqtts, ws or wss and one address", map[string]string{"mqtt": "1883", "mqtts": "8883", "ws": "80", "wss": "443"}},
}

// A place is a server and a path on it, with all that is below that path.
type place struct {
	scheme string
	// address is host:port, in lower case.
	address  string
	segments []string
}

// Parse reads entries such as https://example.com/hooks.
func (k Kind) Parse(entries []string) (List, error) {
	list := List{kind: k}
	for _, entry := range entries {
		parsed, p, err := k.parse(entry)
		if err != nil {
			return List{}, err
		}
		if strings.Contains(parsed.Host+parsed.Path, "*") || parsed.RawQuery != "" {
			return List{}, errors.New("an entry takes no * and no query; it covers every path below its own")
		}
		if last := len(p.segments) - 1; last >= 0 && p.segments[last] == "" {
			p.segments = p.segments[:last]
		}
		list.places = append(list.places, p)
	}
	return list, nil
}

// Check returns the URL to call and its host:port, if the list covers it.
func (l List) Check(text string) (target *url.URL, address string, err error) {
	target, p, err := l.kind.parse(text)
	if err != nil {
		return nil, "", err
	}
	if !slices.ContainsFunc(l.places, p.within) {
		return nil, "", fmt.Errorf("this URL at %s://%.200s is %w; the setting %s names what it may call", p.scheme, p.address, ErrNotListed, kinds[l.kind].setting)
	}
	return target, p.address, nil
}

func (p place) within(entry place) bool {
	return p.scheme == entry.scheme && p.address == entry.address &&
		len(p.segments) >= len(entry.segments) && slices.Equal(p.segments[:len(entry.segments)], entry.segments)
}

func (k Kind) parse(text string) (*url.URL, place, error) {
	if len(text) > maxURLBytes {
		return nil, place{}, fmt.Errorf("a URL is at most %d bytes", maxURLBytes)
	}
	parsed, err := url.Parse(text)
	if err != nil || kinds[k].usualPorts[parsed.Scheme] == "" || parsed.Hostname() == "" || strings.Contains(parsed.Host, ",") {
		return nil, place{}, errors.New("this is not a URL such as " + kinds[k].example)
	}
	port, err := strconv.ParseUint(cmp.Or(parsed.Port(), kinds[k].usualPorts[parsed.Scheme]), 10, 16)
	switch {
	case err != nil || port == 0:
		return nil, place{}, errors.New("the URL's port is not a number from 1 to 65535")
	case parsed.User != nil:
		return nil, place{}, errors.New("the URL must hold no user name or password")
	case strings.ContainsAny(text, "# "):
		return nil, place{}, errors.New("the URL must hold no # and no space; write them as %23 and %20")
	case strings.ContainsFunc(parsed.Host, func(r rune) bool { return r > unicode.MaxASCII }):
		return nil, place{}, errors.New("write the URL's host in ASCII, in its xn-- form")
	case strings.HasPrefix(parsed.Scheme, "mqtt") && len(parsed.Path) > len("/"):
		return nil, place{}, errors.New("only ws:// and wss:// take a path")
	case climbs(parsed.Path):
		return nil, place{}, errors.New(`the URL's path must hold no "." or ".." segment, backslash or control character`)
	}
	p := place{scheme: parsed.Scheme, address: net.JoinHostPort(strings.ToLower(parsed.Hostname()), strconv.FormatUint(port, 10))}
	for _, escaped := range strings.Split(parsed.EscapedPath(), "/")[1:] {
		segment, _ := url.PathUnescape(escaped) // EscapedPath is always well formed
		p.segments = append(p.segments, segment)
	}
	return parsed, p, nil
}

// encodedAgain undoes what a proxy and the server behind it would decode between them.
var encodedAgain = strings.NewReplacer("%2e", ".", "%2f", "/", "%5c", `\`, "%3b", ";")

// climbs reports whether some server would take a decoded path to lead out of
// its prefix. Some take a backslash for a slash, and some drop what follows a
// semicolon, or trailing spaces.
func climbs(path string) bool {
	path = encodedAgain.Replace(strings.ToLower(path))
	for segment := range strings.SplitSeq(path, "/") {
		name, _, _ := strings.Cut(segment, ";")
		if name = strings.TrimSpace(name); name == "." || name == ".." {
			return true
		}
	}
	return strings.Contains(path, `\`) || strings.ContainsFunc(path, unicode.IsControl)
}
