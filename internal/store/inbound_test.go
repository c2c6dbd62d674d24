package store

import (
	"math"
	"reflect"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

func TestSequenceAndEndpointSurviveAPowerCut(t *testing.T) {
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	record := session.Record{ClientID: "both", Endpoint: &session.Endpoint{
		Kind: "k", URL: "http://a/<ü>", Secret: "s", Terms: longText, Login: "l", Expires: math.MaxInt64,
		Stopped: true, SentUntil: math.MaxInt64 - 1, CatchUps: map[uint64]message.Time{math.MaxUint64: 6},
		Source: sequence.SourceState{
			ID: "urn:x", First: 1 << 60, Next: 1<<60 + 1, Closed: true,
			Trials: sequence.Trials{Stem: "urn:y", First: 2, Last: 3}, Verdicts: sequence.Verdicts{Refused: 4, Accepting: true, Ahead: 5},
		},
	}}
	in := &session.Inbound{Note: longText}
	in.DestinationState = sequence.DestinationState{Delivered: 1, UsedAt: 2, Ends: math.MaxInt64, Closed: true}
	wantEveryFieldSet(t, "Endpoint", reflect.ValueOf(record.Endpoint))
	wantEveryFieldSet(t, "DestinationState", reflect.ValueOf(in.DestinationState))

	full, large := fullEntry().Message.Keep(message.ID{}), numbered(1, 2*blobThresholdBytes).Keep(message.ID{})
	full.Time, full.Shared = 0, false // it gets those when it is published
	for _, step := range []func(){
		func() {
			in.Hold(sequence.Held{Number: 3, Messages: []*message.Message{full, large}})
			in.Hold(sequence.Held{Number: sequence.MaxNumber})
		},
		func() { in.Hold(sequence.Held{Number: 9, Messages: []*message.Message{large}}) },
		func() { // as many come as go
			in.Deliver()
			in.Hold(sequence.Held{Number: 7, Messages: []*message.Message{full}})
		},
		func() { // one that is never stored
			in.Hold(sequence.Held{Number: 5})
			in.Deliver()
		},
	} {
		step()
		commit(t, s, func(b *Batch) {
			b.PutRecord(1, &record, nil)
			in.Save(b, 1)
		})
		disk = powerCut(disk)
		s = open(t, Options{FS: disk})
		saved := loadSessions(t, s)[0].Session
		wantEqual(t, saved.Record, record)
		wantEqual(t, saved.Inbound.Destination, in.Destination)
		wantEqual(t, saved.Inbound.Note, in.Note)
		in = saved.Inbound
	}
	wantEqual(t, in.Ranges().String(), "1-5,7-7,9-9,9223372036854775807-9223372036854775807")

	commit(t, s, func(b *Batch) { b.DeleteSession(1) })
	tidyAll(t, s)
	wantNothingStored(t, s)
}
