package web

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/auth"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/packet"
)

// checkSource keeps out the pages of sites that are not listed, which could
// otherwise act with their visitor's address, certificate or saved password.
// Host gives away a site that points its own name at loopback; over TLS the
// browser has found that out by itself.
func checkSource(answer http.Header, r *http.Request, settings *Settings) error {
	if settings.Loopback && r.TLS == nil {
		if host := hostOf(r); !config.LoopbackHost(host) && (host == "" || !strings.EqualFold(host, settings.PublicHost)) {
			return api.Problemf(http.StatusForbidden, "the host %.80q is not loopback; behind a proxy, set web-public-url", host)
		}
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		// An image, a frame or a link is fetched with no Origin.
		if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
			return api.Problemf(http.StatusForbidden, "the request comes from another site's page, and does not say which")
		}
		return nil
	}
	answer.Set("Vary", "Origin")
	if !slices.Contains(settings.Origins, origin) {
		return api.Problemf(http.StatusForbidden, "the origin %.80q is not in the setting web-origins", origin)
	}
	answer.Set("Access-Control-Allow-Origin", origin)
	answer.Set("Access-Control-Allow-Credentials", "true")
	answer.Set("Access-Control-Expose-Headers", "Heir-Ack, Retry-After")
	return nil
}

// checkPage guards the one GET that has an effect. In plain HTTP beyond loopback a
// browser marks no request as another site's, and a page can have it send one with
// no Origin and any Accept. But a page can neither forge Referer nor remove
// Accept-Language, which the programs that call themselves Mozilla do not send.
func checkPage(r *http.Request, settings *Settings) error {
	_, hasLanguage := r.Header["Accept-Language"]
	if !hasLanguage || !strings.HasPrefix(r.UserAgent(), "Mozilla/") || r.Header.Get("Origin") != "" || r.Header.Get("Sec-Fetch-Site") != "" {
		return nil
	}
	if slices.ContainsFunc(settings.Origins, func(origin string) bool { return strings.HasPrefix(r.Referer(), origin+"/") }) {
		return nil
	}
	return api.Problemf(http.StatusForbidden, "a browser's request with no Origin and no Sec-Fetch-Site needs a Referer that is in the setting web-origins")
}

func hostOf(r *http.Request) string { return (&url.URL{Host: r.Host}).Hostname() }

// answerPreflight follows checkSource, which has refused the origins that are not listed.
func answerPreflight(w http.ResponseWriter, r *http.Request, methods string) {
	if header := w.Header(); r.Header.Get("Origin") != "" {
		header.Set("Access-Control-Allow-Methods", methods)
		header["Access-Control-Allow-Headers"] = r.Header["Access-Control-Request-Headers"]
		header.Set("Access-Control-Allow-Private-Network", "true")
		header.Set("Access-Control-Max-Age", "600")
	}
	w.WriteHeader(http.StatusNoContent)
}

// errLogin is all that a stranger is told: the real cause says whether a user exists.
var errLogin = packet.Errorf(packet.BadUserNameOrPassword, "the login is missing or wrong; send Authorization: Basic, or Bearer with a JWT")

// Login finds out who is calling. Its errors can be shown to the caller.
func (s *Server) Login(r *http.Request) (broker.Caller, error) { return s.login(r, "") }

// login takes token for the bearer token of a request with no Authorization.
func (s *Server) login(r *http.Request, token string) (broker.Caller, error) {
	// What comes under a public name comes through a proxy, from anywhere.
	credentials := auth.Credentials{Channel: auth.NewChannel(s.options.Settings().Loopback && config.LoopbackHost(hostOf(r)), r.TLS)}

	if given := r.Header.Get("Authorization"); given != "" {
		scheme, rest, _ := strings.Cut(given, " ")
		user, password, basic := r.BasicAuth()
		switch {
		case basic:
			credentials.Username, credentials.HasUsername = user, true
			credentials.Password, credentials.HasPassword, token = []byte(password), true, ""
		case strings.EqualFold(scheme, "Bearer"):
			token = strings.TrimSpace(rest)
		default:
			return broker.Caller{}, errLogin
		}
	}
	if token != "" {
		credentials.Password, credentials.HasPassword = []byte(token), true
	}
	address, _ := netip.ParseAddrPort(r.RemoteAddr) // that of a TCP connection
	caller, err := s.options.Broker().Login(r.Context(), credentials, address)
	if reason := reasonOf(err); reason == packet.BadUserNameOrPassword || reason == packet.NotAuthorized {
		return caller, errLogin
	}
	return caller, err
}

// Challenge adds what a 401 must have.
func Challenge(answer http.Header) {
	answer["Www-Authenticate"] = []string{`Basic realm="heirmq", charset="UTF-8"`, `Bearer realm="heirmq"`}
}
