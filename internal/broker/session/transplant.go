package session

// Transplant returns the session as a store would take it that has nothing of it yet. The
// next Save writes all of it. Its queue is empty, and numbers new entries after the old ones,
// which the caller adds with PushEarlier. The original's queue can still be read.
func (s *Session) Transplant(key Key) *Session {
	moved := *s
	moved.Key, moved.Queue = key, Queue{nextSeq: s.Queue.nextSeq}
	moved.Window.savedPosition, moved.Window.runs = 0, nil
	if in := moved.Inbound; in != nil {
		in.noteStored, in.stored = false, nil
	}
	return &moved
}
