package admin

import (
	"net/http"

	"github.com/heirmq/heirmq/internal/access/locality"
	"github.com/heirmq/heirmq/internal/operate/dashboard"
)

// sendDashboard needs no token, since it is the page that asks for one. The files
// hold nothing of this broker's, so a load balancer may fetch the page as its check.
func sendDashboard(c *call, file dashboard.File, access *Access) error {
	// Another site may link to the dashboard. The policy keeps it from framing it.
	if c.Header.Get("Sec-Fetch-Mode") == "navigate" {
		c.Header.Del("Sec-Fetch-Site")
	}
	if access.Open && c.broker().Tokens().Len() == 0 && (fromAnotherSite(c.Request) || !locality.PrivateHost(locality.Host(c.Request))) {
		return checkLocal(c.Request)
	}
	dashboard.Guard(c.out.Header())
	return c.send(http.StatusOK, file.ContentType, file.Body)
}
