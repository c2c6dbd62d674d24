package tag

import (
	"math"
	"slices"
)

// Index finds the subscribers that a publisher's tags match without looking at
// the others. The zero Index is empty and ready. Any number of Match calls may
// run at once; Add and Remove need it to themselves.
//
// Subscribers are grouped in buckets by their list of keys, and the buckets form
// a trie, so a publisher visits only those whose keys it has. A bucket has a
// column for each key, which lists exactly the subscribers that accept a value.
// With several keys, Match walks the column that lists the fewest and checks
// their other keys, most of them by signature alone. Listing each combination of
// values would spare that check, but Add would cost their product.
type Index[T any] struct {
	root     bucket[T]
	untagged postings[T]
	mostKeys int // of any bucket so far
}

const usualKeys = 4

// Entry is a subscriber's place in an Index.
type Entry[T any] struct {
	item   T
	wanted []field // one for each of its bucket's columns
	places []place[T]
}

type bucket[T any] struct {
	longer  map[string]*bucket[T] // by the next key
	columns []column[T]           // nil unless size > 0
	size    int
}

// Add lists an item that Match returns whenever Matches(keys, subscriber,
// publisher) holds. When the subscriber's tags change, remove it and add it again.
func (x *Index[T]) Add(item T, keys Keys, subscriber Set) *Entry[T] {
	entry := &Entry[T]{item: item}
	if len(keys) == 0 {
		x.untagged.add(entry, anySignature)
		return entry
	}
	if entry.wanted = wantedFields(keys, subscriber); entry.wanted == nil {
		return entry
	}
	x.mostKeys = max(x.mostKeys, len(entry.wanted))
	home := &x.root
	for _, wanted := range entry.wanted {
		home = ensure(&home.longer, wanted.key)
	}
	if home.size++; home.size == 1 {
		home.columns = make([]column[T], len(entry.wanted))
	}
	for i, wanted := range entry.wanted {
		home.columns[i].add(entry, wanted, entry.wanted[(i+1)%len(entry.wanted)].acceptedSignature())
	}
	return entry
}

// wantedFields returns the subscriber's fields for keys, in the order of a Set,
// or nil if it lacks one and so matches nothing.
func wantedFields(keys Keys, subscriber Set) []field {
	var fields []field
	for f := range subscriber.fields() {
		if keys.all() || slices.Contains(keys, f.key) {
			fields = append(fields, f)
		}
	}
	if len(fields) < len(keys) {
		return nil
	}
	return fields
}

// Remove takes out an entry that Add returned. A nil entry, or one already
// removed, is ignored.
func (x *Index[T]) Remove(entry *Entry[T]) {
	if entry == nil || entry.places == nil {
		return
	}
	for _, at := range entry.places {
		at.list.remove(at.position)
	}
	if entry.wanted != nil {
		x.root.release(entry.wanted, 0)
	}
	entry.wanted, entry.places = nil, nil
}

// release frees whatever a removed entry was the last to use.
func (b *bucket[T]) release(wanted []field, depth int) {
	if depth < len(wanted) {
		key := wanted[depth].key
		next := b.longer[key]
		if next.release(wanted, depth+1); next.size == 0 && len(next.longer) == 0 {
			delete(b.longer, key)
		}
		return
	}
	if b.size--; b.size == 0 {
		b.columns = nil
		return
	}
	for i := range b.columns {
		b.columns[i].prune(wanted[i])
	}
}

// Match appends each matching item to dst once, in no particular order. It
// allocates only to grow dst.
func (x *Index[T]) Match(dst []T, publisher Set) []T {
	for _, listed := range x.untagged {
		dst = append(dst, listed.entry.item)
	}
	// The path is an array on the stack. Zeroing one of the greatest length costs as much as a
	// match, so a publisher with few keys gets a short one.
	if x.mostKeys <= usualKeys {
		var path [usualKeys]field
		return x.root.matchLonger(dst, publisher.encoded, path[:0])
	}
	var path [MaxKeys]field
	return x.root.matchLonger(dst, publisher.encoded, path[:0])
}

// matchLonger visits each bucket that extends b's keys with keys out of rest.
// path has the publisher's fields for b's keys, and rest those that sort after.
func (b *bucket[T]) matchLonger(dst []T, rest string, path []field) []T {
	for unseen := len(b.longer); unseen > 0 && rest != ""; {
		var last field
		last, rest = cutField(rest)
		next := b.longer[last.key]
		if next == nil {
			continue
		}
		unseen--
		offered := path[:len(path)+1]
		offered[len(path)] = last
		if next.size > 0 {
			dst = next.match(dst, offered)
		}
		if len(next.longer) > 0 {
			dst = next.matchLonger(dst, rest, offered)
		}
	}
	return dst
}

func (b *bucket[T]) match(dst []T, offered []field) []T {
	walked, signature := 0, anySignature
	if len(offered) > 1 {
		walked = b.narrowest(offered)
		signature = offered[(walked+1)%len(offered)].signature()
	}
	values := offered[walked]
	for i := range values.count() {
		b.columns[walked].lookUp(values.value(i), func(list postings[T]) {
			for _, listed := range list {
				if listed.signature&signature == 0 {
					continue
				}
				entry := listed.entry
				// An entry that accepts an earlier value was judged there.
				if i > 0 && entry.wanted[walked].acceptsBefore(values, i) {
					continue
				}
				if entry.acceptsOthers(offered, walked) {
					dst = append(dst, entry.item)
				}
			}
		})
	}
	return dst
}

// narrowest returns the column that lists the fewest entries for the publisher.
func (b *bucket[T]) narrowest(offered []field) int {
	best, fewest := 0, math.MaxInt
	for i, values := range offered {
		listed := 0
		for v := range values.count() {
			b.columns[i].lookUp(values.value(v), func(list postings[T]) { listed += len(list) })
		}
		if listed <= 1 {
			return i
		}
		if listed < fewest {
			best, fewest = i, listed
		}
	}
	return best
}

func (e *Entry[T]) acceptsOthers(offered []field, walked int) bool {
	for i, values := range offered {
		if i != walked && !e.wanted[i].acceptsSome(values) {
			return false
		}
	}
	return true
}
