package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

const schemeUnix = "unix"

// ListenOff opens no listener. It must be the only entry of Config.Listen.
const ListenOff = "off"

func listensNowhere(listen []string) bool { return len(listen) == 1 && listen[0] == ListenOff }

// Listeners returns the URLs on which clients connect.
func (c *Config) Listeners() []string {
	if listensNowhere(c.Listen) {
		return nil
	}
	return c.Listen
}

// VoteOnly reports whether the settings are those of a node that takes no clients and holds no data.
func (c *Config) VoteOnly() bool {
	return c.Cluster != "" && listensNowhere(c.Listen) && c.BackupCapacity == 0
}

// A Listener is a place where clients connect.
type Listener struct {
	// Scheme is mqtt, mqtts, ws, wss or unix.
	Scheme string
	// Address is host:port, or the socket's path for unix. An empty host means
	// every interface, and port 0 any free port.
	Address string
	// Path is the HTTP path that WebSocket clients must ask for. If it is
	// empty, any path will do.
	Path string
	// ProxyProtocol says that each connection starts with a PROXY header.
	ProxyProtocol bool
	// Options are its own login, ACL and TLS settings.
	Options []Option
}

// ParseListener reads a URL such as mqtt://127.0.0.1:1883, wss://:443/mqtt or
// unix:///run/heirmq.sock. The port defaults to the scheme's usual one. Any
// of them may end in options, such as ?proxy-protocol=true&password-file=users.
func ParseListener(text string) (Listener, error) {
	place, query, _ := strings.Cut(text, "?")
	listener, err := parsePlace(place)
	if !strings.HasPrefix(strings.ToLower(text), schemeUnix+"://") && (strings.Contains(place, "@") || err != nil && strings.Contains(query, "@")) {
		// The text is left out because it may hold a password.
		return Listener{}, errors.New("a listener's URL has the form mqtt://HOST:PORT, and takes no user name or password")
	}
	if err != nil || query == "" {
		return listener, err
	}
	if err := listener.parseOptions(query); err != nil {
		return Listener{}, fmt.Errorf("%.80q: %w", place, err)
	}
	return listener, nil
}

// String is the listener's URL without its options, and so is safe to show.
func (l Listener) String() string {
	if l.Scheme == schemeUnix {
		return schemeUnix + "://" + l.Address
	}
	return (&url.URL{Scheme: l.Scheme, Host: l.Address}).String() + escape(l.Path, "@:")
}

// URL is what ParseListener reads as l. It may hold a secret: never log it.
func (l Listener) URL() string { return l.String() + l.query() }

func parsePlace(text string) (Listener, error) {
	scheme, rest, found := strings.Cut(text, "://")
	scheme = strings.ToLower(scheme)
	if place, _, _ := strings.Cut(text, "="); scheme != schemeUnix && place != text && !strings.Contains(strings.TrimPrefix(place[min(len(scheme), len(place)):], "://"), "/") {
		// The value is left out because it may be a secret.
		return Listener{}, fmt.Errorf("%.80q: options follow the listener's URL and a ?, as in mqtt://:1883?password-file=users", place)
	}
	if scheme == schemeUnix {
		// The path is taken as typed: to a URL parser, the first part of a
		// relative one is a host.
		if rest == "" {
			return Listener{}, fmt.Errorf("%q has no socket path, as in unix:///run/heirmq.sock", text)
		}
		return Listener{Scheme: scheme, Address: rest}, checkTypedPath(rest)
	}
	if !found {
		return Listener{}, fmt.Errorf("%.80q is not a URL such as mqtt://127.0.0.1:1883", text)
	}
	listener, err := parseNetworkListener(scheme, text)
	if err != nil {
		return Listener{}, fmt.Errorf("%.80q: %w", text, err)
	}
	return listener, nil
}

func parseNetworkListener(scheme, text string) (Listener, error) {
	usualPort, known := map[string]string{"mqtt": "1883", "mqtts": "8883", "ws": "80", "wss": "443"}[scheme]
	if !known {
		return Listener{}, errors.New("the scheme is not one of mqtt, mqtts, ws, wss, unix")
	}
	if strings.Count(text, "://") > 1 {
		return Listener{}, errors.New("give each listener separately")
	}
	parsed, err := url.Parse(text)
	if err != nil {
		return Listener{}, errors.Unwrap(err)
	}
	switch {
	case parsed.Host == "" || parsed.Host == ":":
		return Listener{}, errors.New("it has no host or port")
	case strings.Contains(parsed.Hostname(), ":") && !strings.HasPrefix(parsed.Host, "["):
		return Listener{}, errors.New("an IPv6 address goes in brackets, as in [::1]")
	case strings.Contains(text, "#"):
		return Listener{}, errors.New("a listener takes no # part")
	}
	port := cmp.Or(parsed.Port(), usualPort)
	if err := checkPort(port); err != nil {
		return Listener{}, err
	}
	listener := Listener{Scheme: scheme, Address: net.JoinHostPort(parsed.Hostname(), port)}
	if scheme == "ws" || scheme == "wss" {
		listener.Path = parsed.Path
	} else if parsed.Path != "" && parsed.Path != "/" {
		return Listener{}, errors.New("only ws and wss take a path")
	}
	return listener, nil
}

func checkPort(port string) error {
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("the port %.80q is not a number from 0 to 65535", port)
	}
	return nil
}

// Port is what the listener is likely to have in common with its counterparts on other nodes.
func (l Listener) Port() string {
	_, port, err := net.SplitHostPort(l.Address)
	if err != nil || l.Scheme == schemeUnix {
		return l.String()
	}
	return l.Scheme + ":" + port
}

// Secure reports whether the listener speaks TLS.
func (l Listener) Secure() bool {
	return l.Scheme == "mqtts" || l.Scheme == "wss"
}

// Loopback reports whether only this machine can reach the listener. No name
// is looked up, so any name but localhost counts as reachable from outside. So
// does a listener behind a proxy, wherever the proxy runs.
func (l Listener) Loopback() bool {
	return !l.ProxyProtocol && (l.Scheme == schemeUnix || loopbackAddress(l.Address))
}

func loopbackAddress(hostAndPort string) bool {
	host, _, err := net.SplitHostPort(hostAndPort)
	return err == nil && LoopbackHost(host)
}

// LoopbackHost reports whether a host name or address means this machine.
func LoopbackHost(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
