package admin

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/locality"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
)

// Access says who is an operator, from one reload to the next.
type Access struct {
	// Token is the bearer token. If it is empty, every program on this machine is an operator.
	Token string
	// Generated is set if the token is the one in the data folder, and not from admin-token-file.
	Generated bool
	// Replaced is closed once a reload has put another Access in force.
	Replaced <-chan struct{}
}

// admit refuses a request that is not an operator's.
func (a *Access) admit(c *call) error {
	if a.Token == "" {
		return checkLocal(c.Request)
	}
	scheme, given, _ := strings.Cut(c.Header.Get("Authorization"), " ")
	// Comparing digests hides the token's length too.
	want, got := sha256.Sum256([]byte(a.Token)), sha256.Sum256([]byte(strings.TrimSpace(given)))
	if strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(want[:], got[:]) == 1 {
		return nil
	}
	place := "the file that the broker's admin-token-file names"
	if a.Generated {
		place = "the file admin-token in the broker's data folder"
	}
	c.out.Header().Set("WWW-Authenticate", `Bearer realm="heirmq"`)
	return api.Problemf(http.StatusUnauthorized, "send the admin token as Authorization: Bearer TOKEN; it is in %s", place)
}

// admitScraper lets a monitor on this machine read the metrics with no token, unless
// the operator has asked for one.
func (a *Access) admitScraper(c *call) error {
	named := c.Host == "" || config.LoopbackHost(locality.Host(c.Request))
	// Only admin-token-file lets the server listen beyond loopback.
	if (a.Token == "" || a.Generated) && named && !locality.Proxied(c.Request) && !fromAnotherSite(c.Request) {
		return nil
	}
	return a.admit(c)
}

const localAdvice = "without admin-token-file or a login method the broker answers only programs on its own machine"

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
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	return origin != "" && !strings.EqualFold(origin, "http://"+r.Host) || site == "cross-site" || site == "same-site"
}

var errTokenChanged = api.Problemf(http.StatusUnauthorized, "the admin token has changed")

// whileAdmitted runs a handler, and cuts it short when a reload changes the token that
// let it in. A watch, a trace or a backup would otherwise outlast that token.
func (s *Server) whileAdmitted(c *call, access *Access, handle handler) error {
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	token := access.Token
	c.Request, c.revoked = c.WithContext(ctx), func() bool { return s.options.Access().Token != token }

	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for current := access; current.Token == token; current = s.options.Access() {
			select {
			case <-ctx.Done():
				return
			case <-current.Replaced:
			}
		}
		cancel()
		// The handler may be waiting for a slow peer, in either direction.
		control := http.NewResponseController(c.out)
		_, _ = control.SetReadDeadline(time.Now()), control.SetWriteDeadline(time.Now())
	}()
	err := handle(c)
	cancel()
	<-watched
	revoked := c.revoked()
	if c.revoked = nil; revoked && (err != nil || c.begun) {
		return errTokenChanged
	}
	return err
}
