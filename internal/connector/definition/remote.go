package definition

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const mostAddresses = 16

// A Remote is a bridge's URL, taken apart.
type Remote struct {
	Scheme string
	// Addresses are HOST:PORT, in lower case.
	Addresses []string
	// Path is a WebSocket's, with its query.
	Path  string
	Login Login
}

var usualPorts = map[string]string{"mqtt": "1883", "mqtts": "8883", "ws": "80", "wss": "443"}

// urlParts finds the scheme, the login, the hosts and the rest. Package url takes only one host.
var urlParts = regexp.MustCompile(`^(\w+)://([^/?#]*@)?([^/?#]*)(.*)$`)

var errNoURL = errors.New("give a URL such as mqtts://hub.example.com:8883, which starts with mqtt://, mqtts://, ws:// or wss://; " +
	"several addresses are written mqtts://one:8883,two:8883")

// ParseRemote reads a bridge's URL. That may hold a password, so no error quotes it.
func ParseRemote(text string) (r Remote, _ error) {
	parts := urlParts.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil || len(text) > maxNameBytes || usualPorts[strings.ToLower(parts[1])] == "" {
		return Remote{}, errNoURL
	}
	// The start of such a password would be taken for the address, and be shown.
	if strings.Contains(parts[4], "@") {
		return Remote{}, errors.New("an @ follows a /, ? or #; a password with such characters goes in password, and in a path an @ is written %40")
	}
	r.Scheme = strings.ToLower(parts[1])
	for host := range strings.SplitSeq(parts[3], ",") {
		parsed, err := url.Parse(r.Scheme + "://" + parts[2] + strings.TrimSpace(host) + parts[4])
		if err != nil || parsed.Hostname() == "" || strings.HasPrefix(parts[4], "//") || strings.Count(parsed.Host, ":") > 1 && parsed.Host[0] != '[' {
			return Remote{}, errNoURL
		}
		port, err := strconv.ParseUint(cmp.Or(parsed.Port(), usualPorts[r.Scheme]), 10, 16)
		switch {
		case err != nil || port == 0:
			return Remote{}, errors.New("a port is a number from 1 to 65535")
		case strings.Contains(parts[4], "#") || !r.WebSocket() && strings.Trim(parts[4], "/") != "":
			return Remote{}, errors.New("only ws:// and wss:// take a path, and none a #; a password with such characters goes in password")
		case r.WebSocket() && parts[4] != "":
			r.Path = parsed.RequestURI()
		}
		r.Login.User = parsed.User.Username()
		r.Login.Password, _ = parsed.User.Password()
		r.Addresses = append(r.Addresses, net.JoinHostPort(strings.ToLower(parsed.Hostname()), strconv.FormatUint(port, 10)))
	}
	if len(r.Addresses) > mostAddresses {
		return Remote{}, fmt.Errorf("it has at most %d addresses", mostAddresses)
	}
	if err := r.Login.check(); err != nil {
		return Remote{}, err
	}
	return r, nil
}

// Secure reports whether it is reached over TLS.
func (r Remote) Secure() bool { return r.Scheme == "mqtts" || r.Scheme == "wss" }

// WebSocket reports whether it is reached over that.
func (r Remote) WebSocket() bool { return r.Scheme == "ws" || r.Scheme == "wss" }

// At is the URL of one address. It has no login and no query, and so is safe to show.
func (r Remote) At(address string) string {
	path, _, _ := strings.Cut(r.Path, "?")
	return r.Scheme + "://" + strings.ReplaceAll(address, "%", "%25") + path // the % of an IPv6 zone
}

// String is At for all its addresses.
func (r Remote) String() string {
	if r.Scheme == "" {
		return ""
	}
	return r.At(strings.Join(r.Addresses, ","))
}
