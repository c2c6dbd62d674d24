// Package retained owns the index of retained messages by topic, and their expiry. The
// index is always in memory; a message's payload is there only until the store has it.
package retained

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// An Item stands for one topic's retained message.
type Item struct {
	Topic string
	// Seq is that of the message's ID.
	Seq     uint64
	Expires message.Time
	Size    int64
	// Message is nil when it is only in the store.
	Message *message.Message
}

// ItemOf describes a message without holding it, or any of its memory.
func ItemOf(m *message.Message) Item {
	return Item{Topic: strings.Clone(m.Topic), Seq: m.ID.Seq, Expires: m.Expires, Size: m.Size()}
}

// A Writer takes the index's changes for storing.
type Writer interface {
	// PutRetained and DeleteRetained are told the size of the stored message
	// that they replace, or 0 if there is none.
	PutRetained(m *message.Message, replacedSize int64)
	DeleteRetained(topic string, replacedSize int64)
}

// An Index is safe for concurrent use.
type Index struct {
	mu       sync.Mutex
	byTopic  *btree.BTreeG[*Item]
	byExpiry *btree.BTreeG[*Item] // only those that expire
	// changed gives, for each topic changed since Save, the size of its stored
	// message. It is nil if nothing is ever stored.
	changed map[string]int64
	bytes   int64
	size    int64
}

// NewIndex returns an empty index. If stored is set, it tracks changes for Save.
func NewIndex(stored bool) *Index {
	options := btree.Options{NoLocks: true}
	x := &Index{
		byTopic: btree.NewBTreeGOptions(func(a, b *Item) bool { return a.Topic < b.Topic }, options),
		byExpiry: btree.NewBTreeGOptions(func(a, b *Item) bool {
			return a.Expires < b.Expires || a.Expires == b.Expires && a.Topic < b.Topic
		}, options),
	}
	if stored {
		x.changed = make(map[string]int64)
	}
	return x
}

// Len counts the topics.
func (x *Index) Len() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byTopic.Len()
}

// Bytes is about the memory of the index, with those messages that no store will take from it.
func (x *Index) Bytes() int64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.bytes
}

// Size is that of all its messages, whether they are in memory or only in the store.
func (x *Index) Size() int64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.size
}

// Growth is what Set would add to Bytes.
func (x *Index) Growth(m *message.Message) int64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	item := &Item{Topic: m.Topic, Size: m.Size()}
	replaced, _ := x.byTopic.Get(item)
	return x.bytesOf(item) - x.bytesOf(replaced)
}

func (x *Index) bytesOf(item *Item) int64 {
	const itemBytes, messageBytes = 96, 96
	if item == nil {
		return 0
	}
	bytes := int64(len(item.Topic))
	if x.changed == nil {
		bytes += messageBytes + item.Size
	}
	return itemBytes + bytes + bytes/8 // the allocator rounds up
}

// Get returns a topic's item.
func (x *Index) Get(name string) (_ Item, found bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if item, found := x.byTopic.Get(&Item{Topic: name}); found {
		return *item, true
	}
	return Item{}, false
}

// Each visits every item, with the index locked.
func (x *Index) Each(visit func(*Item)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.byTopic.Scan(func(item *Item) bool {
		visit(item)
		return true
	})
}

// HasRoom reports whether a message on the topic would stay within limit topics.
func (x *Index) HasRoom(name string, limit int) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byTopic.Len() < limit {
		return true
	}
	_, replaces := x.byTopic.Get(&Item{Topic: name})
	return replaces
}

// Set retains a message in place of its topic's last, and returns what that adds to Bytes.
func (x *Index) Set(m *message.Message) (growth int64) {
	item := ItemOf(m)
	item.Message = m
	x.mu.Lock()
	defer x.mu.Unlock()
	before := x.bytes
	x.note(item.Topic, x.insert(&item))
	return x.bytes - before
}

// Restore adds an item that the store holds.
func (x *Index) Restore(item Item) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.insert(&item)
}

func (x *Index) insert(item *Item) (replaced *Item) {
	replaced, _ = x.byTopic.Set(item)
	x.bytes += x.bytesOf(item) - x.bytesOf(replaced)
	if x.size += item.Size; replaced != nil {
		x.size -= replaced.Size
	}
	if replaced != nil && replaced.Expires != 0 {
		x.byExpiry.Delete(replaced)
	}
	if item.Expires != 0 {
		x.byExpiry.Set(item)
	}
	return replaced
}

func (x *Index) note(name string, replaced *Item) {
	if _, noted := x.changed[name]; noted || x.changed == nil {
		return
	}
	x.changed[name] = 0
	if replaced != nil {
		x.changed[name] = replaced.Size
	}
}

// Delete removes a topic's message, and reports whether it had one.
func (x *Index) Delete(name string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.delete(&Item{Topic: name})
}

func (x *Index) delete(key *Item) bool {
	item, found := x.byTopic.Delete(key)
	if found {
		x.bytes -= x.bytesOf(item)
		x.size -= item.Size
		x.byExpiry.Delete(item)
		x.note(item.Topic, item)
	}
	return found
}

// Expire removes up to limit messages that have expired. It returns how many,
// and when the next one is due.
func (x *Index) Expire(now message.Time, limit int) (count int, next message.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for {
		item, found := x.byExpiry.Min()
		if !found {
			return count, 0
		}
		if count == limit || !item.Expires.Passed(now) {
			return count, item.Expires
		}
		x.delete(item)
		count++
	}
}

// scanSteps bounds one Scan, and so how long it holds the lock.
const scanSteps = 1024

// Scan returns, in topic order starting at from, the next items that match a
// filter: about maxBytes of messages at most, and perhaps none. If more may
// follow, next is where to go on; otherwise it is empty.
func (x *Index) Scan(filter, from string, maxBytes int64) (items []Item, next string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	steps := 0
	for more := true; more && steps < scanSteps && maxBytes > 0; from = next {
		next, more = "", false
		x.byTopic.Ascend(&Item{Topic: from}, func(item *Item) bool {
			steps++
			if !topic.Match(filter, item.Topic) {
				if next, more = topic.Seek(filter, item.Topic); !more {
					next = ""
				}
				return false
			}
			items = append(items, *item)
			if maxBytes -= item.Size; maxBytes <= 0 || steps >= scanSteps {
				next = After(item.Topic)
			}
			return next == ""
		})
	}
	return items, next
}

// After is the least topic above name.
func After(name string) string { return name + "\x00" }

// Save writes what has changed since the last Save, and lets go of the messages.
func (x *Index) Save(w Writer) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.changed) == 0 {
		return
	}
	var key Item
	// Sorted, each topic lies near the one before, both in the index and in the store, which
	// makes them quicker to reach.
	for _, name := range slices.Sorted(maps.Keys(x.changed)) {
		key.Topic = name
		replacedSize := x.changed[name]
		if item, found := x.byTopic.Get(&key); found {
			w.PutRetained(item.Message, replacedSize)
			item.Message = nil
		} else if replacedSize > 0 {
			w.DeleteRetained(name, replacedSize)
		}
	}
	x.changed = make(map[string]int64)
}
