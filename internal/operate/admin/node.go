package admin

import (
	_ "embed" // for the description of the API
	"net/http"

	"github.com/heirmq/heirmq/internal/api"
)

//go:embed openapi.json
var description []byte

func describeAPI(c *call) error { return c.send(http.StatusOK, "application/json", description) }

type status struct {
	api.Status
	Version string `json:"version"`
}

func (s *Server) status(c *call) (status, error) {
	return status{c.broker().Status(c.Context()), s.options.Version}, nil
}

func (s *Server) backup(c *call) error {
	c.out.Header().Set("Content-Type", "application/x-tar")
	c.beginEntry()
	err := s.options.Backup(c.Context(), c)
	if err != nil && c.begun {
		s.options.Log.Warn("a backup broke off", "cause", err)
	}
	return err
}
