package admin

import "net/http"

func sayOK(c *call) error { return c.send(http.StatusOK, "text/plain; charset=utf-8", []byte("ok\n")) }

func checkReady(c *call) error {
	if err := c.broker().Ready(); err != nil {
		return err
	}
	return sayOK(c)
}
