package backplane

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A mode is a way to run Redis, in the word that INFO uses for it.
type mode string

const (
	standalone mode = "standalone"
	sentinel   mode = "sentinel"
	clustered  mode = "cluster"
)

const mask = "xxxxx"

// A location is a URL taken apart.
type location struct {
	mode                               mode
	secure                             bool
	addresses                          []string
	username, password                 string
	primary                            string
	database                           int
	ca, cert, key                      string
	sentinelUsername, sentinelPassword string
}

// CheckURL says what is wrong with a Redis URL, if anything. It reads no file.
func CheckURL(text string) error {
	_, err := parseURL(text)
	return err
}

// Redact returns a URL without its passwords. Of one that is not valid little is
// left, because nobody can say where its password is.
func Redact(text string) string {
	if text == "" {
		return ""
	}
	scheme, rest, _ := strings.Cut(text, "://")
	if err := CheckURL(text); errors.Is(err, errScheme) {
		return mask
	} else if err != nil {
		return scheme + "://" + mask
	}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		username, _, _ := strings.Cut(rest[:at], ":")
		rest = username + ":" + mask + rest[at:]
	}
	if before, query, found := strings.Cut(rest, "?"); found {
		options := strings.Split(query, "&")
		for i, option := range options {
			if strings.HasPrefix(option, "sentinel_password=") {
				options[i] = "sentinel_password=" + mask
			}
		}
		rest = before + "?" + strings.Join(options, "&")
	}
	return scheme + "://" + rest
}

var errScheme = errors.New("a Redis URL starts with redis://, redis+sentinel:// or redis+cluster://, or with rediss for TLS")

// parseURL does not use url.Parse, which knows no list of hosts and quotes its
// input in errors. Any part of a mistyped URL may be part of a password.
func parseURL(text string) (location, error) {
	var l location
	scheme, rest, found := strings.Cut(text, "://")
	base, variant, hasVariant := strings.Cut(scheme, "+")
	l.mode, l.secure = mode(variant), base == "rediss"
	if !found || base != "redis" && !l.secure || hasVariant && l.mode != sentinel && l.mode != clustered {
		return l, errScheme
	}
	l.mode = cmp.Or(l.mode, standalone)

	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	if strings.Contains(path+query, "@") {
		return l, errors.New("in a Redis URL, write / ? @ in a password or an option as %2F %3F %40")
	}
	if at := strings.LastIndexByte(hosts, '@'); at >= 0 {
		if err := l.parseLogin(hosts[:at]); err != nil {
			return l, err
		}
		hosts = hosts[at+1:]
	}
	return l, cmp.Or(l.parseHosts(hosts), l.parsePath(path), l.parseOptions(query))
}

func (l *location) parseLogin(login string) error {
	username, password, found := strings.Cut(login, ":")
	if !found {
		return errors.New("a Redis URL's login is USER:PASSWORD@, or :PASSWORD@ for the default user")
	}
	var userErr, passwordErr error
	l.username, userErr = url.PathUnescape(username)
	l.password, passwordErr = url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return errors.New("in a Redis URL's login, write % as %25")
	}
	return nil
}

func (l *location) parseHosts(hosts string) error {
	for address := range strings.SplitSeq(hosts, ",") {
		if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
			if l.mode == sentinel {
				address += ":26379"
			} else {
				address += ":6379"
			}
		}
		host, port, err := net.SplitHostPort(address)
		number, portErr := strconv.ParseUint(port, 10, 16)
		if err != nil || portErr != nil || number == 0 || host == "" || strings.ContainsAny(host, " #") {
			return errors.New("a Redis URL needs HOST or HOST:PORT, with a port from 1 to 65535")
		}
		l.addresses = append(l.addresses, address)
	}
	if l.mode == standalone && len(l.addresses) > 1 {
		return errors.New("only redis+sentinel:// and redis+cluster:// take several hosts")
	}
	return nil
}

func (l *location) parsePath(path string) error {
	if l.mode == sentinel {
		var name string
		var err error
		name, path, _ = strings.Cut(path, "/")
		if l.primary, err = url.PathUnescape(name); err != nil || name == "" {
			return errors.New("a Sentinel URL names its primary: redis+sentinel://HOST:PORT/NAME")
		}
	}
	database, err := strconv.ParseUint(cmp.Or(path, "0"), 10, 31)
	if err != nil {
		return errors.New("a Redis URL's database must be a number")
	}
	if l.database = int(database); l.mode == clustered && database != 0 {
		return errors.New("a Redis Cluster has only database 0")
	}
	return nil
}

func (l *location) parseOptions(query string) error {
	const choice = "the options are ca, cert, key, sentinel_username and sentinel_password"
	settings := map[string]*string{
		"ca": &l.ca, "cert": &l.cert, "key": &l.key,
		"sentinel_username": &l.sentinelUsername, "sentinel_password": &l.sentinelPassword,
	}
	for option := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, escaped, hasValue := strings.Cut(option, "=")
		value, err := url.QueryUnescape(escaped)
		switch setting := settings[name]; {
		case setting == nil && (!hasValue || l.sentinelPassword != ""):
			// This may be the rest of a password that has an & in it.
			return errors.New("the Redis URL has an unknown option; " + choice)
		case setting == nil:
			return fmt.Errorf("the Redis URL has the unknown option %q; %s", name, choice)
		case err != nil || value == "" || *setting != "":
			return fmt.Errorf("the Redis URL's option %s needs one percent-encoded value", name)
		default:
			*setting = value
		}
	}
	switch {
	case !l.secure && l.ca+l.cert+l.key != "":
		return errors.New("the options ca, cert and key need a URL that starts with rediss")
	case (l.cert == "") != (l.key == ""):
		return errors.New("a Redis URL needs both of the options cert and key, or neither")
	case l.mode != sentinel && l.sentinelUsername+l.sentinelPassword != "":
		return errors.New("the options sentinel_username and sentinel_password need a Sentinel URL")
	}
	return nil
}

// scrub removes the passwords from what a server said.
func (l *location) scrub(text string) string {
	// Redis quotes the start of a command that it does not know, HELLO included.
	text, _, _ = strings.Cut(text, ", with args beginning with")
	passwords := []string{l.password, l.sentinelPassword}
	// One may contain the other.
	slices.SortFunc(passwords, func(a, b string) int { return len(b) - len(a) })
	for _, password := range passwords {
		if password != "" {
			text = strings.ReplaceAll(text, password, mask)
		}
	}
	return text
}
