package web

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/edge/lobby"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	eventsType = "text/event-stream"
	// The waits, in milliseconds, before a client comes back: after a fault, and to confirm.
	retryLater = "retry: 1000\n"
	retrySoon  = "retry: 100\n"
	// batchBytes is about the most that is gathered for one write.
	batchBytes = 32 << 10
	// pieceBytes is a multiple of three, so that base64 pads only the last piece.
	pieceBytes = 24 << 10
	eventEnd   = "}\n\n"
)

// A stream is one response of server-sent events. All that a publisher chose is
// inside one line of JSON, so it cannot start a field or an event.
type stream struct {
	out      http.ResponseWriter
	settings *Settings
	pending  bytes.Buffer
	// large is the payload of the last pending event, which is encoded piece by piece as it is written.
	large []byte
	text  bool
	// largeBytes is its size, for watch.
	largeBytes atomic.Int64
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
func (s *stream) carry(ctx context.Context, port *inprocess.Port, persistent bool, admitted func() (*Settings, error)) (recalled bool) {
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
				s.large = nil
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
func (s *stream) gather(polling context.Context, port *inprocess.Port, numbered bool) (last *uint64, _ error) {
	for s.pending.Len() < batchBytes {
		d, err := port.Next(polling)
		if err != nil {
			return last, err
		}
		if last = new(d.Position); numbered {
			s.addID(d.Position)
		}
		if len(d.Payload) > batchBytes {
			s.beginLarge(&d)
			break
		}
		addData(&s.pending, eventOf(&d))
	}
	return last, nil
}

// beginLarge adds an event up to the start of its payload, which in JSON may be six times as long.
func (s *stream) beginLarge(d *inprocess.Delivery) {
	s.large, s.text, d.Payload = d.Payload, utf8.Valid(d.Payload), nil
	s.largeBytes.Store(int64(len(s.large)))
	event := eventOf(d)
	event.Payload = nil
	addData(&s.pending, event)
	s.pending.Truncate(s.pending.Len() - len(eventEnd))
	if s.text {
		s.pending.WriteString(`,"payload":"`)
	} else {
		s.pending.WriteString(`,"payload_base64":"`)
	}
}

// addPiece adds the next piece of a large payload, and after the last ends its event.
func (s *stream) addPiece() {
	size := min(len(s.large), pieceBytes)
	if s.text {
		for size < len(s.large) && !utf8.RuneStart(s.large[size]) {
			size--
		}
		var quoted bytes.Buffer
		encode(&quoted, string(s.large[:size]))
		s.pending.Write(quoted.Bytes()[len(`"`) : quoted.Len()-len("\"\n")])
	} else {
		s.pending.Write(base64.StdEncoding.AppendEncode(s.pending.AvailableBuffer(), s.large[:size]))
	}
	if s.large = s.large[size:]; len(s.large) == 0 {
		s.large = nil
		s.largeBytes.Store(0)
		s.pending.WriteString(`"` + eventEnd)
	}
}

// watch looks after a stream that is still writing when its port has closed, and so the broker no
// longer counts it. It needs a lease to go on. The result ends the watch.
func (s *stream) watch(port *inprocess.Port, conn *lobby.Conn) (stop func()) {
	const lastWords, portBytes = 100 * time.Millisecond, 1 << 20
	over, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		select {
		case <-over:
			return
		case <-port.Done():
		}
		select {
		case <-over:
		case <-time.After(lastWords):
			if !conn.Take(portBytes+int(s.largeBytes.Load()), gatheredCopies) {
				_ = conn.Close()
			}
		}
	}()
	return func() {
		close(over)
		<-stopped
	}
}

func (s *stream) addID(id uint64) {
	s.pending.Write(append(strconv.AppendUint(append(s.pending.AvailableBuffer(), "id: "...), id, 10), '\n'))
}

// addData ends an event.
func addData[Data api.Event | *api.Problem](to *bytes.Buffer, data Data) {
	to.WriteString("data: ")
	encode(to, data)
	to.WriteString("\n")
}

// encode adds a line of JSON.
func encode[Data api.Event | *api.Problem | string](to *bytes.Buffer, data Data) {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(data) // text and numbers always encode
}

func eventOf(d *inprocess.Delivery) api.Event {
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
		if s.pending.Len() == 0 && s.large != nil {
			s.addPiece()
		}
	}
	if s.pending.Reset(); s.pending.Cap() > 4*batchBytes {
		s.pending = bytes.Buffer{}
	}
	return control.Flush()
}
