package cluster

import "sort"

// pieceBytes is well below frameBytes, so that frames stay nearly full.
const pieceBytes = 64 << 10

// A Body is the stretch of a pipe's bytes that is the same in every node's copy
// of a message. Start counts from the first byte ever written to the pipe.
type Body struct {
	Start uint64
	Size  int
}

// A piece is a body, or a part of a long one. No frame ends within a piece, so a
// body is cut alike in every pipe, wherever their frames end.
type piece struct {
	start uint64
	size  uint32
	// first is set for the one that stands for the message in the counters.
	first bool
}

func (p piece) end() uint64 { return p.start + uint64(p.size) }

// pieces are in order, and do not overlap. An element never changes.
type pieces []piece

// add ignores a body that starts before the given place, or within the last.
func (list pieces) add(body Body, from uint64) pieces {
	if body.Start < from || len(list) > 0 && body.Start < list[len(list)-1].end() {
		return list
	}
	for done := 0; done < body.Size; done += pieceBytes {
		list = append(list, piece{start: body.Start + uint64(done), size: uint32(min(body.Size-done, pieceBytes)), first: done == 0})
	}
	return list
}

// before counts those that end by a place.
func (list pieces) before(place uint64) int {
	return sort.Search(len(list), func(i int) bool { return list[i].end() > place })
}

// from returns those that start at a place or later.
func (list pieces) from(place uint64) pieces {
	if at := sort.Search(len(list), func(i int) bool { return list[i].start >= place }); at < len(list) {
		return list[at:]
	}
	return nil
}

// cut returns the last place up to limit that is not within a piece.
func (list pieces) cut(limit uint64) uint64 {
	if at := list.before(limit); at < len(list) {
		return min(limit, list[at].start)
	}
	return limit
}
