// Package soapweb puts package soap on the network: it answers POST /soap, and
// takes messages to the subscribers that were made there.
package soapweb

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/heirmq/heirmq/internal/connector/httpcall"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/edge/soap"
	"github.com/heirmq/heirmq/internal/edge/websession"
)

// Path is where the service is mounted.
const Path = "/soap"

// Settings are what a reload may change.
type Settings struct {
	Limits soap.Limits
	// PublicURL is where others reach the web server; empty if it is not known.
	PublicURL string
	Client    *httpcall.Client
}

func (s *Settings) publicAddress() string {
	if s.PublicURL == "" {
		return ""
	}
	return strings.TrimSuffix(s.PublicURL, "/") + Path
}

// Options connect a service to its node. The functions are called anew for each
// request, because a reload or a disk failure changes what they return.
type Options struct {
	Sessions func() *websession.Sessions
	Settings func() *Settings
	Log      *slog.Logger
}

// A Service is one node's SOAP, in both directions.
type Service struct {
	options   Options
	outbox    *outbox
	mailboxes mailboxes
}

// New returns a service that runs until Close.
func New(options Options) *Service {
	return &Service{options: options, outbox: newOutbox(options)}
}

// Close follows the web server's. It cuts short the replies that are under way.
func (s *Service) Close() { s.outbox.close() }

// A Login finds out who is calling. Its errors can be shown to the caller.
type Login func(*http.Request) (inprocess.Caller, error)

// Handler answers GET and POST of [Path]. Its server must limit the body.
func (s *Service) Handler(login Login) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		x := &exchange{
			Service: s, settings: s.options.Settings(), sessions: s.options.Sessions(), w: w, r: r,
			request: &soap.Envelope{Version: soap.VersionOf(r.Header.Get("Content-Type"))},
		}
		if r.Method == http.MethodGet {
			x.describe()
			return
		}
		defer x.release()
		if err := x.serve(r.Context(), login); err != nil {
			x.refuse(err)
		}
	})
}

func (x *exchange) describe() {
	if !strings.EqualFold(strings.TrimSuffix(x.r.URL.RawQuery, "="), "wsdl") {
		http.Error(x.w, "POST a SOAP envelope here, or GET "+Path+"?wsdl", http.StatusBadRequest)
		return
	}
	x.w.Header().Set("Content-Type", soap.V11.MediaType())
	_, _ = x.w.Write(soap.WSDL(x.address()))
}

// address is the service's, as the caller can reach it.
func (x *exchange) address() string {
	if public := x.settings.publicAddress(); public != "" {
		return public
	}
	if x.r.TLS != nil {
		return "https://" + x.r.Host + Path
	}
	return "http://" + x.r.Host + Path
}

func (x *exchange) read() error {
	data, err := io.ReadAll(x.r.Body)
	if err != nil {
		return fmt.Errorf("the request: %w", err)
	}
	request, fault := soap.Read(data, x.r.Header.Get("Content-Type"), x.settings.Limits)
	if x.request = request; fault != nil {
		return fault
	}
	return nil
}

// post sends an envelope to the address that it names.
func post(ctx context.Context, client *httpcall.Client, e *soap.Envelope) (*httpcall.Reply, error) {
	e.MessageID = newURN()
	header, action := http.Header{}, `"`+e.Action()+`"`
	if e.Version == soap.V12 {
		header.Set("Content-Type", e.Version.MediaType()+"; action="+action)
	} else {
		header.Set("Content-Type", e.Version.MediaType())
		header["SOAPAction"] = []string{action} // some servers know only this spelling
	}
	return client.Post(ctx, e.To.Address, header, e.Bytes())
}

// newURN returns a random UUID, the one form of identifier that every peer takes.
func newURN() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	id[6], id[8] = id[6]&0x0F|0x40, id[8]&0x3F|0x80
	return fmt.Sprintf("urn:uuid:%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}
