package admin

import (
	"net/http"

	"github.com/heirmq/heirmq/internal/dashboard"
)

// sendDashboard needs no token, since it is the page that asks for one.
func sendDashboard(c *call, file dashboard.File, token string) error {
	// Another site may link to the dashboard. The policy keeps it from framing it.
	if c.Header.Get("Sec-Fetch-Mode") == "navigate" {
		c.Header.Del("Sec-Fetch-Site")
	}
	if err := admit(c, token, true); err != nil {
		return err
	}
	dashboard.Guard(c.out.Header())
	return c.send(http.StatusOK, file.ContentType, file.Body)
}
