package succession

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Prefix starts every filter through which a client talks to the broker.
const Prefix = "$heir/"

// EventsFilter is the filter, and the topic, of a client's own events.
const EventsFilter = Prefix + "events"

// A Kind is what a $heir/ filter asks for.
type Kind byte

// The kinds. A session has at most one offer and one declaration.
const (
	KindOffer Kind = iota + 1
	KindDeclaration
	KindCandidates
	KindEvents
)

// A Request is a $heir/ filter, understood.
type Request struct {
	Kind        Kind
	Offer       *Offer
	Declaration *Declaration
	// Vendor is that of the candidates asked for.
	Vendor string
}

// Parse reads a filter that starts with Prefix.
func Parse(filter string) (Request, error) {
	if strings.ContainsAny(filter, "+#") {
		return Request{}, errors.New("a $heir/ filter has no wildcards; write + as %2B and # as %23")
	}
	path, options, hasOptions := strings.Cut(strings.TrimPrefix(filter, Prefix), "?")
	name, argument, hasArgument := strings.Cut(path, "/")
	if strings.Contains(argument, "/") || hasArgument && argument == "" {
		return Request{}, fmt.Errorf("$heir/%s takes one more level at most, not empty; write / in a name as %%2F", name)
	}
	switch {
	case name == "standby" || name == "offer":
		offer, err := parseOffer(name == "standby", argument, options)
		return Request{Kind: KindOffer, Offer: offer}, err
	case name == "successor":
		declaration, err := parseDeclaration(argument, options)
		return Request{Kind: KindDeclaration, Declaration: declaration}, err
	case name == "candidates" && !hasOptions:
		vendor, err := decodeName(argument)
		return Request{Kind: KindCandidates, Vendor: vendor}, err
	case filter == EventsFilter:
		return Request{Kind: KindEvents}, nil
	}
	return Request{}, errors.New("the $heir/ filters are standby[/VENDOR][?…], offer[/VENDOR][?…], " +
		"successor/LIST[?…], candidates[/VENDOR] and events")
}

func parseOffer(standby bool, vendor, options string) (offer *Offer, err error) {
	offer = &Offer{Standby: standby}
	if offer.Vendor, err = decodeName(vendor); err != nil {
		return nil, err
	}
	err = eachOption(options, func(name, value string) (err error) {
		switch name {
		case "all":
			if offer.All, err = strconv.ParseBool(cmp.Or(value, "true")); err != nil {
				err = errors.New("it needs no value, or else true or false")
			}
		case "mac":
			offer.MAC, err = parseEscapedMAC(value)
		case "capacity":
			if offer.Capacity, err = strconv.Atoi(value); err != nil || offer.Capacity < 1 {
				err = errors.New("it must be a whole number from 1")
			}
		case "for":
			offer.For, err = parseList(value, decodeName)
		default:
			err = errors.New("an offer's options are all, mac, capacity and for")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return offer, offer.Check()
}

func parseDeclaration(list, options string) (d *Declaration, err error) {
	d = &Declaration{Expiry: DefaultExpiry}
	if list == "" {
		return nil, d.Check()
	}
	if d.Successors, err = parseList(list, ParseSuccessor); err != nil {
		return nil, err
	}
	err = eachOption(options, func(name, value string) (err error) {
		switch name {
		case "on":
			d.OnAny, err = ParseOn(value)
		case "grace":
			d.Grace, err = time.ParseDuration(value)
		case "stall":
			d.Stall, err = time.ParseDuration(value)
		case "expiry":
			d.Expiry, err = time.ParseDuration(value)
		case "vendor":
			d.Vendor, err = decodeName(value)
		default:
			err = errors.New("a declaration's options are on, grace, stall, expiry and vendor")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return d, d.Check()
}

// ParseOn reads the option that says when to hand over, and reports whether it is "any".
func ParseOn(text string) (onAny bool, err error) {
	if text != "any" && text != "failure" {
		return false, errors.New("it must be failure or any")
	}
	return text == "any", nil
}

// ParseSuccessor reads one item of a list: "*", "mac:MAC" or a percent-encoded client id.
func ParseSuccessor(text string) (s Successor, err error) {
	if mac, isMAC := strings.CutPrefix(text, "mac:"); isMAC {
		s.MAC, err = parseEscapedMAC(mac)
	} else if s.Any = text == "*"; !s.Any {
		s.ID, err = decodeName(text)
	}
	return s, err
}

// String is the inverse of ParseSuccessor.
func (s Successor) String() string {
	switch {
	case s.Any:
		return "*"
	case s.MAC != "":
		return "mac:" + s.MAC
	}
	var text strings.Builder
	for _, b := range []byte(s.ID) {
		if strings.IndexByte("/+#?,%*&:", b) >= 0 {
			fmt.Fprintf(&text, "%%%02X", b)
		} else {
			text.WriteByte(b)
		}
	}
	return text.String()
}

// decodeName undoes percent-encoding. It refuses the bare characters that betray
// a slip, which would otherwise make a name that no client ever has.
func decodeName(text string) (string, error) {
	if strings.Contains(text, "&") {
		return "", errors.New("options start with ?; write & in a name as %26")
	}
	if i := strings.IndexAny(text, "*?"); i >= 0 {
		return "", fmt.Errorf("write %c in a name as %%%02X", text[i], text[i])
	}
	name, err := url.PathUnescape(text)
	if err != nil {
		return "", fmt.Errorf("%w; write %% as %%25", err)
	}
	if !utf8.ValidString(name) {
		return "", fmt.Errorf("%q does not decode to UTF-8", text)
	}
	return name, nil
}

func parseEscapedMAC(text string) (string, error) {
	text, err := decodeName(text)
	if err != nil {
		return "", err
	}
	return ParseMAC(text)
}

func parseList[T any](list string, parse func(string) (T, error)) ([]T, error) {
	var items []T
	for text := range strings.SplitSeq(list, ",") {
		item, err := parse(text)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// eachOption leaves values encoded, since a list is split before it is decoded.
func eachOption(options string, apply func(name, value string) error) error {
	if options == "" {
		return nil
	}
	seen := make(map[string]bool)
	for option := range strings.SplitSeq(options, "&") {
		name, value, _ := strings.Cut(option, "=")
		if seen[name] {
			return fmt.Errorf("option %q is given twice", name)
		}
		seen[name] = true
		if err := apply(name, value); err != nil {
			return fmt.Errorf("option %q: %w", option, err)
		}
	}
	return nil
}
