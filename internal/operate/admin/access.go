package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/locality"
	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
)

// Access is what the settings say of who is an operator, from one reload to the next.
type Access struct {
	// Token is the admin token. It may be empty if the server is Open.
	Token string
	// Generated is set if the token is the one in the data folder, and not from admin-token-file.
	Generated bool
	// Open is set if a program on this machine that sends no token is an admin.
	Open bool
	// PlainTokens lets tokens come in plain HTTP from other machines.
	PlainTokens bool
	// MetricsToken is the one in metrics-token-file, if that is set.
	MetricsToken string
	// VoteOnly is set for a node that only votes. It has no tables, and so no named tokens.
	VoteOnly bool
}

func (a *Access) secrets() []string { return []string{a.Token, a.MetricsToken} }

// findInFiles returns the holder of a token that is in no table.
func (a *Access) findInFiles(secret string) (_ caller, found bool) {
	// Comparing digests hides a token's length too.
	got := sha256.Sum256([]byte(secret))
	is := func(token string) bool {
		want := sha256.Sum256([]byte(token))
		return token != "" && subtle.ConstantTimeCompare(want[:], got[:]) == 1
	}
	switch {
	case is(a.MetricsToken):
		return caller{token: tokens.MetricsFileName, role: tokens.Metrics}, true
	case is(a.Token):
		return caller{token: tokens.FileName, role: tokens.Admin}, true
	}
	return caller{}, false
}

// A caller is whom a request is taken to come from.
type caller struct {
	// token is the name of its token; empty if it has none that is known.
	token string
	role  tokens.Role
}

// admit refuses a request whose caller may not use a route. A stranger is refused alike
// on every path, those with no route too. The caller is returned for the audit trail, if it is known.
func (s *Server) admit(r *http.Request, wanted route) (caller, error) {
	access := s.options.Access()
	who, err := access.identify(r, s.options.Broker().Tokens(), wanted)
	switch {
	// Whoever has yet to send a token is told too, since a 401 would ask for one.
	case !access.PlainTokens && locality.InTheClear(r) && (presentsToken(r) || statusOf(err) == http.StatusUnauthorized):
		if locality.FromLoopback(r) {
			return who, errPlainToProxy
		}
		return who, errPlain
	case err != nil || wanted.handle == nil:
		return who, err
	case !who.role.Covers(wanted.role):
		return who, api.Problemf(http.StatusForbidden, "the token %q has the role %s, and this needs %s", who.token, who.role, wanted.role)
	}
	return who, nil
}

// errPlain is the same for a right token and a wrong one.
var errPlain = api.Problemf(http.StatusForbidden, "the broker takes no token in plain HTTP from another machine; "+
	"give it http-tls-cert and http-tls-key, or set http-allow-plain-tokens if you trust the network")

// errPlainToProxy is for a request that the broker's own certificate would not have protected.
var errPlainToProxy = api.Problemf(http.StatusForbidden, "a proxy's header says that the request came to it in plain HTTP, and the broker takes no token so; "+
	"reach the proxy by HTTPS, or set http-allow-plain-tokens if you trust the network")

func presentsToken(r *http.Request) bool { return len(r.Header.Values("Authorization")) > 0 }

// identify judges a token that is presented as that token, even where none is needed. Or a
// token that has been removed would go on working, and with every right.
func (a *Access) identify(r *http.Request, named *tokens.Table, wanted route) (caller, error) {
	if !presentsToken(r) {
		return a.identifyLocal(r, named, wanted)
	}
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if secret = strings.TrimSpace(secret); !strings.EqualFold(scheme, "Bearer") || secret == "" {
		return caller{}, a.unauthorized("the Authorization header holds no bearer token")
	}
	if who, found := a.findInFiles(secret); found {
		return who, nil
	}
	token, found := named.Find(secret)
	who := caller{token: token.Name, role: token.Role}
	switch {
	case !found:
		return who, a.unauthorized("the token is not known")
	case token.Expired(time.Now()):
		return who, api.Problemf(http.StatusUnauthorized, "the token %q expired at %s", token.Name, token.Expires.Format(time.RFC3339))
	}
	return who, nil
}

// identifyLocal judges a request that has no token.
func (a *Access) identifyLocal(r *http.Request, named *tokens.Table, wanted route) (caller, error) {
	// A monitor on this machine needs none, unless the operator has asked for one. Only
	// admin-token-file lets the server listen beyond loopback.
	if wanted.path == metricsPath && (a.Open || a.Generated) {
		if (r.Host == "" || config.LoopbackHost(locality.Host(r))) && !locality.Proxied(r) && !fromAnotherSite(r) {
			return caller{role: tokens.Metrics}, nil
		}
	}
	if a.Open {
		if err := checkLocal(r); err == nil {
			return caller{role: tokens.Admin}, nil
		} else if named.Len() == 0 {
			return caller{}, err
		}
	}
	return caller{}, a.unauthorized("the request has no token")
}

func (a *Access) unauthorized(cause string) error {
	advice := "or the admin token, which is in the file that the broker's admin-token-file names"
	switch {
	case a.Open:
		advice = "or none from the broker's own machine"
	case a.Generated:
		advice = "or the admin token, which is in the file admin-token in the broker's data folder"
	}
	if a.VoteOnly {
		return api.Problemf(http.StatusUnauthorized, "%s, and %s; for /metrics send the token in its metrics-token-file as Authorization: Bearer TOKEN, %s",
			cause, api.NoNamedTokens, advice)
	}
	return api.Problemf(http.StatusUnauthorized, "%s; send a named token as Authorization: Bearer TOKEN, %s", cause, advice)
}

const localAdvice = "without admin-token-file, a login method or a named token the broker answers only programs on its own machine"

var errAnotherSite = api.Problemf(http.StatusForbidden, "the request comes from another site's page; %s", localAdvice)

// checkLocal keeps out those who reach loopback through a proxy, or through the browser
// of somebody on this machine. Host gives away a site that points its own name at loopback.
func checkLocal(r *http.Request) error {
	switch host := locality.Host(r); {
	case locality.Proxied(r):
		return api.Problemf(http.StatusForbidden, "the request has come through a proxy; %s", localAdvice)
	case !config.LoopbackHost(host):
		return api.Problemf(http.StatusForbidden, "the host %.80q is not loopback; %s", host, localAdvice)
	case fromAnotherSite(r):
		return errAnotherSite
	}
	return nil
}

func fromAnotherSite(r *http.Request) bool {
	own := "http://" + r.Host
	if r.TLS != nil {
		own = "https://" + r.Host
	}
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	return origin != "" && !strings.EqualFold(origin, own) || site == "cross-site" || site == "same-site"
}
