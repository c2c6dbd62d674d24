// Package locality tells from an HTTP request's headers where it may have come
// from, which the address of its connection does not: a proxy or a browser on this
// machine connects from loopback on behalf of strangers.
package locality

import (
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/config"
)

// Proxied reports whether a request has a header that only proxies add. What the
// header says does not matter, since the proxy's client may have written it.
func Proxied(r *http.Request) bool {
	for name := range r.Header {
		switch name {
		case "Forwarded", "Via", "Cdn-Loop", "Forwarded-For", "X-Real-Ip", "X-Envoy-External-Address", "Cf-Connecting-Ip":
			return true
		}
		if strings.HasPrefix(name, "X-Forwarded") || strings.HasPrefix(name, "X-Original-") || strings.HasSuffix(name, "Client-Ip") {
			return true
		}
	}
	return false
}

// FromLoopback reports whether a request's connection is from this machine.
func FromLoopback(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().Unmap().IsLoopback()
}

// InTheClear reports whether a request has crossed a network in plain HTTP. A proxy on this
// machine is taken to have had it over TLS, unless it says otherwise.
func InTheClear(r *http.Request) bool {
	if !FromLoopback(r) {
		return r.TLS == nil
	}
	return slices.ContainsFunc(r.Header.Values("X-Forwarded-Proto"), plainScheme.MatchString) ||
		slices.ContainsFunc(r.Header.Values("Forwarded"), plainForwarded.MatchString)
}

var (
	plainScheme    = regexp.MustCompile(`(?i)\bhttp\b`)
	plainForwarded = regexp.MustCompile(`(?i)\bproto="?http\b`)
)

// Host returns the name or address that a request asks for, with no port. It is
// empty if there is no Host header, which a browser always sends.
func Host(r *http.Request) string { return (&url.URL{Host: r.Host}).Hostname() }

// privateDomains are not in the public DNS. The first four are reserved for private
// use, and the others are those that routers and Kubernetes commonly give out.
var privateDomains = []string{".localhost", ".local", ".internal", ".home.arpa", ".localdomain", ".lan", ".home", ".corp", ".svc"}

// PrivateHost reports whether a host is one that no outside site can own. A site
// that owns a name can point it at the broker, and the browser then lets its page
// read the broker's answers. That is called DNS rebinding.
func PrivateHost(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil || !strings.Contains(host, ".") {
		return true
	}
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	return config.LoopbackHost(name) || slices.ContainsFunc(privateDomains, func(domain string) bool { return strings.HasSuffix(name, domain) })
}
