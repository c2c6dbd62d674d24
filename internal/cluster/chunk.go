package cluster

import "sort"

// chunkBytes is well below frameBytes, so that frames stay nearly full.
const chunkBytes = 64 << 10

// A Body is the range of a stream's bytes that is the same in every node's copy of a
// message. Start counts from the first byte ever written to the stream.
type Body struct {
	Start uint64
	Size  int
}

// A chunk is the unit in which duplicates are found: a body, or a part of a long one. No
// frame ends within a chunk, so a body is cut into the same chunks in every stream.
type chunk struct {
	start uint64
	size  uint32
	// first is set for a body's first chunk, so that the message is counted once.
	first bool
}

func (p chunk) end() uint64 { return p.start + uint64(p.size) }

// chunks are in order, and do not overlap. An element never changes.
type chunks []chunk

// add appends the chunks of a body. It ignores a body that starts before the offset from,
// or that overlaps the last chunk.
func (list chunks) add(body Body, from uint64) chunks {
	if body.Start < from || len(list) > 0 && body.Start < list[len(list)-1].end() {
		return list
	}
	for done := 0; done < body.Size; done += chunkBytes {
		list = append(list, chunk{start: body.Start + uint64(done), size: uint32(min(body.Size-done, chunkBytes)), first: done == 0})
	}
	return list
}

// before counts the chunks that end at or before an offset.
func (list chunks) before(offset uint64) int {
	return sort.Search(len(list), func(i int) bool { return list[i].end() > offset })
}

// from returns the chunks that start at or after an offset.
func (list chunks) from(offset uint64) chunks {
	if at := sort.Search(len(list), func(i int) bool { return list[i].start >= offset }); at < len(list) {
		return list[at:]
	}
	return nil
}

// cut returns the last offset, up to limit, at which a frame can end without splitting a
// chunk.
func (list chunks) cut(limit uint64) uint64 {
	if at := list.before(limit); at < len(list) {
		return min(limit, list[at].start)
	}
	return limit
}
