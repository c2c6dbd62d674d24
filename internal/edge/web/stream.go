package web

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/websession"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	eventsType = "text/event-stream"
	// The waits, in milliseconds, before a client comes back: after a fault, and to confirm.
	retryLater = "retry: 1000\n"
	retrySoon  = "retry: 100\n"
	// batchBytes is about the most that is gathered for one write.
	batchBytes = 32 << 10
)

// A stream is one response of server-sent events. All that a publisher chose is
// inside one line of JSON, so it cannot start a field or an event.
type stream struct {
	out      http.ResponseWriter
	settings *Settings
	pending  bytes.Buffer
}

func openStream(w http.ResponseWriter, settings *Settings, confirmed uint64) *stream {
	header := w.Header()
	header.Set("Content-Type", eventsType)
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Accel-Buffering", "no") // for nginx
	s := &stream{out: w, settings: settings}
	s.pending.WriteString(retryLater)
	if confirmed != 0 { // or some clients forget it at the empty line
		s.addID(confirmed)
	}
	s.pending.WriteString("\n")
	return s
}

// carry sends a port's messages until either end is gone, or the client is
// recalled. Events flow one way, so a persistent client can confirm them only
// by coming back, and ending the response makes it do that. After a reload,
// admitted gives the new settings, or says why they shut the client out.
func (s *stream) carry(ctx context.Context, port *websession.Port, persistent bool, admitted func() (*Settings, error)) (recalled bool) {
	polling, stop := context.WithCancel(ctx)
	stop()
	beat := time.NewTicker(s.settings.KeepAlive)
	defer beat.Stop()
	for unconfirmed := false; ; {
		before := s.pending.Len()
		last, err := s.gather(polling, port, persistent)
		// This follows the gathering, so that no message from after a reload slips out.
		select {
		case <-s.settings.Replaced:
			var refusal error
			if s.settings, refusal = admitted(); refusal != nil {
				s.pending.Truncate(before)
				s.end(refusal)
				return false
			}
		default:
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			if reasonOf(err) == packet.NotAuthorized { // its login has been judged again, and has failed
				err = api.Problemf(http.StatusUnauthorized, "%v", err)
			}
			s.end(err)
			return false
		}
		if s.flush() != nil {
			return false
		}
		if unconfirmed = unconfirmed || last != nil; last != nil && !persistent {
			port.Ack(*last)
		}
		if persistent && port.Full() {
			return s.recall()
		}
		ready := port.Ready()
		if err == nil { // the batch was full
			ready = polling.Done()
		}
		select {
		case <-ready:
		case <-port.Done():
		case <-s.settings.Replaced:
		case <-ctx.Done():
			return false
		case <-beat.C:
			// A successor would get all that is unconfirmed again, and a stall would be a failure.
			if persistent && unconfirmed && port.InSuccession() {
				return s.recall()
			}
			s.pending.WriteString(":\n")
		}
	}
}

// gather adds the messages that are ready, and returns the last one's position.
func (s *stream) gather(polling context.Context, port *websession.Port, numbered bool) (last *uint64, _ error) {
	for s.pending.Len() < batchBytes {
		d, err := port.Next(polling)
		if err != nil {
			return last, err
		}
		if last = new(d.Position); numbered {
			s.addID(d.Position)
		}
		addData(&s.pending, eventOf(&d))
	}
	return last, nil
}

func (s *stream) addID(id uint64) {
	s.pending.Write(append(strconv.AppendUint(append(s.pending.AvailableBuffer(), "id: "...), id, 10), '\n'))
}

// addData ends an event.
func addData[Data api.Event | *api.Problem](to *bytes.Buffer, data Data) {
	to.WriteString("data: ")
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(data) // text and numbers always encode
	to.WriteString("\n")
}

func eventOf(d *websession.Delivery) api.Event {
	event := api.Event{
		Topic: d.Topic, Retain: d.Retain,
		ContentType: d.Properties.ContentType, ResponseTopic: d.Properties.ResponseTopic, CorrelationData: d.Properties.CorrelationData,
	}
	if utf8.Valid(d.Payload) {
		event.Payload = new(string(d.Payload))
	} else {
		event.PayloadBase64 = d.Payload
	}
	for _, property := range d.Properties.User {
		event.Properties = append(event.Properties, [2]string{property.Name, property.Value})
	}
	return event
}

func (s *stream) recall() bool {
	s.pending.WriteString(retrySoon + "\n")
	return s.flush() == nil
}

// end tells the client why the broker has ended its stream.
func (s *stream) end(cause error) {
	s.pending.WriteString("event: closed\n")
	addData(&s.pending, problemOf(cause))
	_ = s.flush()
}

// flush gives up on a reader that has stopped, but not on a slow one.
func (s *stream) flush() error {
	control := http.NewResponseController(s.out)
	if s.pending.Len() == 0 {
		return nil
	}
	for s.pending.Len() > 0 {
		_ = control.SetWriteDeadline(time.Now().Add(s.settings.Timeout))
		if _, err := s.out.Write(s.pending.Next(2 * batchBytes)); err != nil {
			return err
		}
	}
	if s.pending.Reset(); s.pending.Cap() > 4*batchBytes {
		s.pending = bytes.Buffer{}
	}
	return control.Flush()
}
