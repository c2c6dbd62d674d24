package session

import "slices"

// DeadLetterPrefix begins the id of each session that is a dead-letter queue.
const DeadLetterPrefix = "$dead-letters/"

// DeadLetterKey orders dead-letter queues by their clients.
func (r *Record) DeadLetterKey() string { return r.DeadLettersOf + "\x00" + r.ClientID }

// Revived returns a dead letter as an entry that has been sent before, and has not failed.
func (e Entry) Revived() Entry {
	e.History, e.Redelivered = nil, true
	return e
}

// A Notice is the news of a dead letter. It waits, since whoever was there has just failed.
type Notice struct {
	Topic string `json:"topic"`
	// ForClient and ForSuccessor say who has yet to be told.
	ForClient    bool `json:"for_client,omitempty"`
	ForSuccessor bool `json:"for_successor,omitempty"`
}

// maxNotices bounds a record's; the oldest go.
const maxNotices = 16

// AddNotice keeps one.
func (r *Record) AddNotice(n Notice) {
	var notices []Notice
	if r.Notices != nil {
		notices = *r.Notices
	}
	r.Notices = new(append(notices[max(len(notices)+1-maxNotices, 0):], n))
}

// DropToldNotices forgets those that are for nobody, and reports whether there were any.
func (r *Record) DropToldNotices() bool {
	if r.Notices == nil {
		return false
	}
	before := len(*r.Notices)
	left := slices.DeleteFunc(*r.Notices, func(n Notice) bool { return !n.ForClient && !n.ForSuccessor })
	if r.Notices = &left; len(left) == 0 {
		r.Notices = nil
	}
	return len(left) < before
}
