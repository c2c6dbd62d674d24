// Package store keeps a shard's durable state in Pebble. So far it only
// declares its interface: Open and Restore refuse.
package store

import (
	"errors"
	"io"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/message"
	"github.com/heirmq/heirmq/internal/retained"
	"github.com/heirmq/heirmq/internal/session"
	"github.com/heirmq/heirmq/internal/succession"
)

type Options struct {
	Dir   string
	Async bool
	FS    vfs.FS
	Log   *slog.Logger
}

type Counters struct{ LastSeq, LastSession, LastTerm uint64 }

type Saved struct {
	Session       session.Session
	Subscriptions []session.Subscription
	Standing      *succession.Standing
}

type Table byte

const (
	TableAssignments Table = iota + 1
	TableBans
	TableTags
)

type Visitor struct {
	Session  func(*Saved) error
	Retained func(retained.Item)
	Row      func(table Table, key string, value []byte) error
}

type Store struct{}

type Batch struct{}

func Open(Options) (*Store, error)    { return nil, errors.ErrUnsupported }
func Restore(io.Reader, string) error { return errors.ErrUnsupported }

func (*Store) Close() error                   { return errors.ErrUnsupported }
func (*Store) Shard() uint32                  { return 0 }
func (*Store) Load(Visitor) (Counters, error) { return Counters{}, errors.ErrUnsupported }
func (*Store) NewBatch() *Batch               { return &Batch{} }
func (*Store) Commit(*Batch) error            { return errors.ErrUnsupported }
func (*Store) ReadPage(session.LaneID, uint64, uint64) ([]session.Entry, error) {
	return nil, errors.ErrUnsupported
}
func (*Store) ReadRetained(string) (*message.Message, error) { return nil, errors.ErrUnsupported }
func (*Store) Tidy() (bool, error)                           { return false, errors.ErrUnsupported }
func (*Store) Full() bool                                    { return false }
func (*Store) DiskBytes() uint64                             { return 0 }
func (*Store) Backup(io.Writer) error                        { return errors.ErrUnsupported }

func (*Batch) PutProgress(session.Key, *session.Progress)                   {}
func (*Batch) AppendLane(session.LaneID, uint64, []session.Entry)           {}
func (*Batch) TrimLane(session.LaneID, uint64, uint64)                      {}
func (*Batch) PutFlights(session.Key, []session.Flight)                     {}
func (*Batch) DeleteFlights(session.Key, uint64)                            {}
func (*Batch) PutRetained(*message.Message, int64)                          {}
func (*Batch) DeleteRetained(string, int64)                                 {}
func (*Batch) PutRecord(session.Key, *session.Record, *succession.Standing) {}
func (*Batch) PutSubscription(session.Key, session.Subscription)            {}
func (*Batch) DeleteSubscription(session.Key, string)                       {}
func (*Batch) DeleteSession(session.Key)                                    {}
func (*Batch) PutRow(Table, string, []byte)                                 {}
func (*Batch) DeleteRow(Table, string)                                      {}
func (*Batch) SetCounters(Counters)                                         {}
func (*Batch) Empty() bool                                                  { return true }
