package web

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

// streamWindow is how many events a client may have without confirming them.
const streamWindow = 10_000

// A subscription is what a request to /subscribe asks for.
type subscription struct {
	filters []string
	// client is empty for a session that ends with the response.
	client, token string
	// confirmed is the id of the last event that the client has; 0 for none.
	confirmed uint64
}

func readSubscription(r *http.Request) (sub subscription, _ error) {
	var lastID string
	for p, err := range Parameters(r.URL.RawQuery) {
		switch {
		case err != nil:
		case p.Name == "filter" && p.Value == "":
			err = p.empty()
		case p.Name == "filter":
			sub.filters = append(sub.filters, p.Value)
		case p.Name == "client":
			err = p.Once(&sub.client)
		// A browser's EventSource cannot set a header.
		case p.Name == "last_event_id" && p.Value == "":
		case p.Name == "last_event_id":
			err = p.Once(&lastID)
		case p.Name == "access_token":
			err = p.Once(&sub.token)
		default:
			err = p.Unknown("filter, client, last_event_id and access_token")
		}
		if err != nil {
			return sub, err
		}
	}
	if strings.Contains(sub.client, "/") {
		return sub, api.Problemf(http.StatusBadRequest, "client must hold no /")
	}
	// The header is the newer: a browser adds it to the same URL when it reconnects.
	if lastID = cmp.Or(r.Header.Get("Last-Event-ID"), lastID); lastID != "" {
		var err error
		if sub.confirmed, err = strconv.ParseUint(lastID, 10, 64); err != nil {
			return sub, api.Problemf(http.StatusBadRequest, "%.80q is not the id of an event", lastID)
		}
	}
	return sub, nil
}

func (s *Server) subscribe(w http.ResponseWriter, r *http.Request, settings *Settings) error {
	if err := checkPage(r, settings); err != nil {
		return err
	}
	sub, err := readSubscription(r)
	if err != nil {
		return err
	}
	if len(sub.filters) == 0 || r.ContentLength != 0 {
		return api.Problemf(http.StatusBadRequest, "name one or more topic filters with ?filter=, and send no body")
	}
	terms := inprocess.Attachment{ClientID: inprocess.StreamPrefix + sub.client, Persistent: sub.client != "", Window: streamWindow, Filters: sub.filters}
	if !terms.Persistent {
		terms.ClientID, sub.confirmed = inprocess.StreamPrefix+"stream/"+rand.Text(), 0
	}
	port, caller, err := s.attach(r, settings, sub.token, terms)
	if err != nil {
		// A browser gives a stream up for good after any status but 200.
		if sub.confirmed == 0 || r.Header.Get("Accept") != eventsType || problemOf(err).Status != http.StatusServiceUnavailable {
			return err
		}
		openStream(w, settings, sub.confirmed).end(err)
		return nil
	}
	if sub.confirmed != 0 {
		port.Ack(sub.confirmed)
	}
	admitted := func() (*Settings, error) {
		current := s.options.Settings()
		return current, checkAgain(r, &caller, current)
	}
	leaseOf(r).Settle()
	events := openStream(w, settings, sub.confirmed)
	defer events.watch(port, leaseOf(r))()
	if recalled := events.carry(r.Context(), port, terms.Persistent, admitted); recalled {
		s.running.Go(func() { awaitReturn(port, settings.Timeout) })
	} else {
		port.Close(true) // HTTP has no goodbye
	}
	return nil
}

func (s *Server) attach(r *http.Request, settings *Settings, token string, terms inprocess.Attachment) (*inprocess.Port, inprocess.Caller, error) {
	caller, err := s.login(r, token)
	if err != nil {
		return nil, caller, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), settings.Timeout)
	defer cancel()
	port, err := s.options.Sessions().Attach(ctx, caller, terms)
	return port, caller, err
}

// awaitReturn keeps a client online between two responses. Its next request, to
// any node, takes the session over.
func awaitReturn(port *inprocess.Port, patience time.Duration) {
	select {
	case <-port.Done():
	case <-time.After(patience):
		port.Close(true)
	}
}

// unsubscribe ends a persistent session as an MQTT client does: by starting a
// clean one, and leaving.
func (s *Server) unsubscribe(w http.ResponseWriter, r *http.Request, settings *Settings) error {
	sub, err := readSubscription(r)
	if err != nil {
		return err
	}
	if sub.client == "" {
		return api.Problemf(http.StatusBadRequest, "name the session to end with ?client=")
	}
	port, _, err := s.attach(r, settings, sub.token, inprocess.Attachment{ClientID: inprocess.StreamPrefix + sub.client, Window: 1})
	if err != nil {
		return err
	}
	port.Close(false)
	w.WriteHeader(http.StatusNoContent)
	return nil
}
