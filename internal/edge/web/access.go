package web

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/access/locality"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// checkSource keeps out the pages of sites that are not listed, which could
// otherwise act with their visitor's address, certificate or saved password.
// Host gives away a site that points its own name at loopback; over TLS the
// browser has found that out by itself.
func checkSource(answer http.Header, r *http.Request, settings *Settings) error {
	if settings.Loopback && r.TLS == nil {
		if host := locality.Host(r); !config.LoopbackHost(host) && !sameHost(host, settings.PublicHost) {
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
// browser marks no request as another site's, and a page can have it send one with no
// Origin. A page cannot forge Referer, so that must name a listed site.
func checkPage(r *http.Request, settings *Settings) error {
	if !unmarkedBrowser(r) || slices.ContainsFunc(settings.Origins, func(origin string) bool { return strings.HasPrefix(r.Referer(), origin+"/") }) {
		return nil
	}
	return api.Problemf(http.StatusForbidden, "a browser's request with no Origin and no Sec-Fetch-Site needs a Referer that is in the setting web-origins; "+
		"a program that sends Accept-Language, as browsers do, must add Sec-Fetch-Site: none")
}

// unmarkedBrowser reports whether a request is a browser's that does not say on whose
// behalf. A page can change Accept-Language but not remove it, and it can set no header
// that starts with Sec-. Node's fetch sends Sec-Fetch-Mode alone, which no browser does.
func unmarkedBrowser(r *http.Request) bool {
	if r.Header["Accept-Language"] == nil || r.Header.Get("Origin") != "" || r.Header.Get("Sec-Fetch-Site") != "" || r.Header.Get("Sec-Fetch-Mode") != "" {
		return false
	}
	// Apps on phones send Accept-Language too. A page that has a saved password sent
	// to another site cannot change User-Agent without revealing its Origin.
	return r.Header.Get("Authorization") == "" || strings.HasPrefix(r.UserAgent(), "Mozilla/")
}

// checkName keeps out a site that has pointed its own name at the broker, and whose
// page the browser then takes for the broker's own. Such a page has no login, since a
// browser saves passwords by name. Over TLS the browser has found it out by itself.
func checkName(r *http.Request, caller *inprocess.Caller, settings *Settings) error {
	if r.TLS != nil || settings.ChecksLogins && caller.Identity.User != "" {
		return nil
	}
	host := locality.Host(r)
	if locality.PrivateHost(host) || sameHost(host, settings.PublicHost) || sameHost(host, settings.MachineName) {
		return nil
	}
	return packet.Errorf(packet.NotAuthorized, "with no login and no TLS the broker does not answer to the name %.80q; "+
		"use its IP address, or give that name in web-public-url", host)
}

func sameHost(asked, own string) bool {
	return own != "" && strings.EqualFold(strings.TrimSuffix(asked, "."), strings.TrimSuffix(own, "."))
}

// checkAgain judges the request of a stream that is open by the settings of a reload.
// Its login is for the broker to judge.
func checkAgain(r *http.Request, caller *inprocess.Caller, settings *Settings) error {
	return cmp.Or(checkSource(http.Header{}, r, settings), checkPage(r, settings), checkName(r, caller, settings))
}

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
func (s *Server) Login(r *http.Request) (inprocess.Caller, error) { return s.login(r, "") }

// login takes token for the bearer token of a request with no Authorization.
func (s *Server) login(r *http.Request, token string) (inprocess.Caller, error) {
	settings := s.options.Settings()
	// What comes under a public name comes through a proxy too, from anywhere.
	local := settings.Loopback && config.LoopbackHost(locality.Host(r)) && !locality.Proxied(r)
	credentials := auth.Credentials{Channel: auth.NewChannel(local, r.TLS)}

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
			return inprocess.Caller{}, errLogin
		}
	}
	if token != "" {
		credentials.Password, credentials.HasPassword = []byte(token), true
	}
	address, _ := netip.ParseAddrPort(r.RemoteAddr) // that of a TCP connection
	caller, err := s.options.Sessions().Login(r.Context(), credentials, address)
	if reason := reasonOf(err); reason == packet.BadUserNameOrPassword || reason == packet.NotAuthorized {
		return caller, errLogin
	} else if err != nil {
		return caller, err
	}
	return caller, checkName(r, &caller, settings)
}

// Challenge adds what a 401 must have.
func Challenge(answer http.Header) {
	answer["Www-Authenticate"] = []string{`Basic realm="heirmq", charset="UTF-8"`, `Bearer realm="heirmq"`}
}
