package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
)

// admit refuses a request that is not an operator's. A public route needs no token.
func admit(c *call, token string, public bool) error {
	if token == "" {
		return checkLocal(c.Request)
	}
	scheme, given, _ := strings.Cut(c.Header.Get("Authorization"), " ")
	// Comparing digests hides the token's length too.
	want, got := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(strings.TrimSpace(given)))
	if public || strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(want[:], got[:]) == 1 {
		return nil
	}
	c.out.Header().Set("WWW-Authenticate", `Bearer realm="heirmq"`)
	return api.Problemf(http.StatusUnauthorized, "send the broker's admin token as Authorization: Bearer TOKEN")
}

// checkLocal keeps a web page from driving a broker on its visitor's machine.
// Host gives away a site that points its own name at loopback; the other two
// headers give away a page that asks loopback directly.
func checkLocal(r *http.Request) error {
	const advice = "without admin-token-file the broker answers only programs on its own machine"
	if host := (&url.URL{Host: r.Host}).Hostname(); !config.LoopbackHost(host) {
		return api.Problemf(http.StatusForbidden, "the host %.80q is not loopback; %s", host, advice)
	}
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	if origin != "" && !strings.EqualFold(origin, "http://"+r.Host) || site == "cross-site" || site == "same-site" {
		return api.Problemf(http.StatusForbidden, "the request comes from another site's page; %s", advice)
	}
	return nil
}
