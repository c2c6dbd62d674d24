package consolidate

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

func TestAMessageForManySessionsIsMergedOnce(t *testing.T) {
	// The queues together are several batches.
	const sessions, messages = 100, 100
	a, b := newNode(t), newNode(t)
	var payloads []string
	for range messages + 1 {
		var payload strings.Builder
		for payload.Len() < 1000 {
			payload.WriteString(rand.Text())
		}
		payloads = append(payloads, payload.String())
	}
	var queued []session.Entry
	for _, payload := range payloads[:messages] {
		queued = append(queued, b.entry(payload))
		queued[len(queued)-1].Message.Shared = true
	}
	inTransit, envelope := a.entry(payloads[messages]), []byte{byte(wire.KindMessage)}
	for i := range sessions {
		s := b.add(session.Record{ClientID: fmt.Sprint(i), SessionID: session.ID{Born: message.Time(1 + i), Shard: 1}})
		for _, entry := range queued {
			s.Queue.Push(&entry)
		}
		envelope = wire.AppendAddress(envelope, s.SessionID, &inTransit, false)
	}
	a.outbound(b, 0).Queue.Push(&session.Entry{QoS: 1, Message: inTransit.Message, Via: &session.Via{Envelope: string(envelope)}})

	m := merge(t, a, b)
	wantSame(t, len(m.sessions), sessions)
	for _, saved := range m.sessions {
		if m.owed(&saved.Session) != strings.Join(payloads, " ") {
			t.Fatalf("client %s is owed other messages", saved.Session.ClientID)
		}
	}
	// All is still in the log, which is not compressed. A payload may be cut in two there.
	var stored string
	check(t, filepath.WalkDir(m.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		stored += string(data)
		return err
	}))
	for _, payload := range payloads {
		wantSame(t, max(strings.Count(stored, payload[:50]), strings.Count(stored, payload[950:])), 1)
	}
}
