package store

import (
	"maps"
	"strings"
	"weak"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	// The small messages that are remembered take no more than 8 MiB, since each is under
	// blobThresholdBytes.
	recentSmall = 2048
	recentLarge = 8192
)

// recent remembers messages that are stored apart and have been read, so that all who page in
// the same one share one copy of it.
type recent struct {
	// small has a place for each Seq, modulo its length. Tidy drops it every second. A weak
	// pointer would cost more than to read such a message again.
	small *[recentSmall]*message.Message
	large map[message.ID]weak.Pointer[message.Message]
	// publisher is that of the last message read. The next is likely to have the same one, and
	// then shares the string.
	publisher string
}

func (r *recent) find(id message.ID) *message.Message {
	if r.small != nil {
		if m := r.small[id.Seq%recentSmall]; m != nil && m.ID == id {
			return m
		}
	}
	return r.large[id].Value()
}

func (r *recent) note(m *message.Message) {
	if copiedBytes(m) < blobThresholdBytes {
		if r.small == nil {
			r.small = new([recentSmall]*message.Message)
		}
		r.small[m.ID.Seq%recentSmall] = m
		return
	}
	if len(r.large) >= recentLarge {
		maps.DeleteFunc(r.large, func(_ message.ID, held weak.Pointer[message.Message]) bool { return held.Value() == nil })
		if len(r.large) > recentLarge/2 {
			r.large = nil
		}
	}
	if r.large == nil {
		r.large = make(map[message.ID]weak.Pointer[message.Message])
	}
	r.large[m.ID] = weak.Make(m)
}

// A loader reads what entries refer to. It must be closed before the next commit.
type loader struct {
	store *Store
	lookup
	// all, if it is not nil, has every shared message that has been read. Windows need that, since
	// they are all loaded at once, and hold far more messages than recent does.
	all map[message.ID]*message.Message
}

func (s *Store) newLoader() *loader { return &loader{store: s, lookup: s.lookUp(kindShared)} }

// keep is a messageLoader.
func (l *loader) keep(stored *storedMessage) (*message.Message, error) {
	if !stored.isReference {
		return l.store.keep(stored)
	}
	if kept := l.all[stored.ID]; kept != nil {
		return kept, nil
	}
	// One that was read as a retained message may not say that it is shared.
	if kept := l.store.recent.find(stored.ID); kept != nil && kept.Shared {
		return kept, nil
	}
	value, found, err := l.find(stored.ID)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, damaged("message %d is missing", stored.ID.Seq)
	}
	if *stored, err = decodeShared(stored.ID, value); err != nil {
		return nil, err
	}
	kept, err := l.store.read(stored)
	if err != nil {
		return nil, err
	}
	if l.store.recent.note(kept); l.all != nil {
		l.all[stored.ID] = kept
	}
	return kept, nil
}

// keep is the messageLoader for a message that is not a reference.
func (s *Store) keep(stored *storedMessage) (*message.Message, error) {
	if stored.blobBytes == 0 {
		return s.read(stored)
	}
	if kept := s.recent.find(stored.ID); kept != nil {
		return kept, nil
	}
	kept, err := s.read(stored)
	if err == nil {
		s.recent.note(kept)
	}
	return kept, err
}

// read copies a message, and its blob if it has one.
func (s *Store) read(stored *storedMessage) (kept *message.Message, _ error) {
	if stored.Publisher != s.recent.publisher {
		s.recent.publisher = strings.Clone(stored.Publisher)
	}
	stored.Publisher = s.recent.publisher
	if stored.blobBytes == 0 {
		return stored.Keep(stored.ID), nil
	}
	_, err := get(s.db, s.keys.byID(nil, kindBlob, stored.ID), func(blob []byte) error {
		if len(blob) != stored.blobBytes {
			return nil
		}
		if stored.Payload = blob[stored.propertyBytes:]; stored.propertyBytes > 0 {
			stored.Properties = blob[:stored.propertyBytes]
		}
		kept = stored.Keep(stored.ID)
		return nil
	})
	if err == nil && kept == nil {
		err = damaged("the payload of message %d is missing", stored.ID.Seq)
	}
	return kept, err
}
