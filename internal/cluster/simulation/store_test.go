package simulation

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/store"
)

var errOutOfStep = errors.New("what was sent does not follow what the copy has")

// A content is what a store holds after one commit.
type content struct {
	records  records
	head     store.Head
	progress metadata.Progress
}

func (w *world) encode(c content) []byte {
	w.contents = append(w.contents, c)
	return binary.BigEndian.AppendUint32(nil, uint32(len(w.contents)-1))
}

func (w *world) decode(writes []byte) content { return w.contents[binary.BigEndian.Uint32(writes)] }

// A commitLog is the model of [store.Log].
type commitLog struct {
	head    store.Head
	changes []store.Change
	// commitBytes is the size that each commit stands for.
	commitBytes int
}

func (l *commitLog) add(change store.Change) {
	l.head, l.changes = change.To, append(l.changes, change)
}

func (l *commitLog) Head() store.Head { return l.head }

func (l *commitLog) Since(head store.Head) (changes []store.Change, _ <-chan struct{}, found bool) {
	if changes = l.after(head.Position); len(changes) == 0 {
		return nil, nil, head == l.head
	}
	return slices.Clone(changes), nil, head == changes[0].From
}

func (l *commitLog) Trim(position uint64) { l.changes = l.after(position) }

func (l *commitLog) Bytes() int { return len(l.changes) * l.commitBytes }

func (l *commitLog) after(position uint64) []store.Change {
	changes := l.changes
	for len(changes) > 0 && changes[0].From.Position < position {
		changes = changes[1:]
	}
	return changes
}

// An openStore is the model of both [store.Store] and [store.Copy].
type openStore struct {
	process *process
	file    fileName
	content
	whole bool
	log   commitLog
	// run is that of its commits, once it has been opened for writing.
	run uint64
}

func (p *process) open(file fileName) *openStore {
	c := p.disk.files[file]
	return &openStore{process: p, file: file, content: c, whole: true, log: commitLog{head: c.head, commitBytes: p.commitBytes}}
}

// begin opens the store for writing. Its first commits belong to no incarnation.
func (s *openStore) begin() {
	s.run = s.process.random.Uint64()
	for range pick(s.process.world, 1, 2) {
		s.commit(0, s.records)
	}
	s.sync()
}

// commit adds to the log in memory, and not yet to the disk.
func (s *openStore) commit(incarnation uint64, all records) {
	from := s.head
	s.records, s.head = all, store.Head{Run: s.run, Position: from.Position + 1}
	if incarnation != 0 {
		s.progress = metadata.Progress{Incarnation: incarnation, Position: s.head.Position}
	}
	s.log.add(store.Change{From: from, To: s.head, Writes: s.process.encode(s.content)})
}

func (s *openStore) sync() {
	if s.whole {
		s.process.disk.files[s.file] = s.content
	}
}

// readStretch reads a snapshot in one part or several.
func (s *openStore) readStretch() store.Stretch {
	stretch := store.Stretch{At: s.head, Writes: s.process.encode(s.content)}
	if s.process.chance(0.6) {
		stretch.Next = []byte("more")
	}
	return stretch
}

func (s *openStore) Apply(changes []store.Change) error {
	for _, change := range changes {
		if change.From != s.log.head {
			return errOutOfStep
		}
		s.content = s.process.decode(change.Writes)
		s.log.add(change)
	}
	s.sync()
	return nil
}

func (s *openStore) Fill(stretch store.Stretch) error {
	if s.whole || stretch.At != s.log.head {
		return errOutOfStep
	}
	s.content, s.whole = s.process.decode(stretch.Writes), len(stretch.Next) == 0
	s.sync()
	return nil
}

func (s *openStore) Whole() bool                          { return s.whole }
func (s *openStore) Full() bool                           { return s.process.full }
func (s *openStore) Head() store.Head                     { return s.log.head }
func (s *openStore) Trim(position uint64)                 { s.log.Trim(position) }
func (s *openStore) Progress() (metadata.Progress, error) { return s.progress, nil }
func (s *openStore) Tidy() error                          { return nil }
func (s *openStore) Close() error                         { return nil }
