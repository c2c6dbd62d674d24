package session

import "math/rand/v2"

// A fifo is a slice that is cheap to take from at the front. Unlike a ring, its
// items are always one slice, which is how they are searched and saved.
type fifo[T any] struct {
	buffer []T
	head   int
}

// spareItems is the largest buffer that an empty fifo keeps for its next burst.
const spareItems = 2048

func (f *fifo[T]) items() []T { return f.buffer[f.head:] }

func (f *fifo[T]) len() int { return len(f.buffer) - f.head }

func (f *fifo[T]) push(item T) { *f.extend() = item }

func (f *fifo[T]) pushAll(items []T) {
	if len(f.buffer)+len(items) > cap(f.buffer) {
		f.moveToStart()
	}
	f.buffer = append(f.buffer, items...)
}

// extend adds a zero item.
func (f *fifo[T]) extend() *T {
	if len(f.buffer) == cap(f.buffer) {
		f.makeRoom()
	}
	var zero T
	f.buffer = append(f.buffer, zero)
	return &f.buffer[len(f.buffer)-1]
}

func (f *fifo[T]) makeRoom() {
	const fewItems = 32
	switch size := cap(f.buffer); {
	case f.head > 0 && f.head >= f.len():
		f.moveToStart()
	case size >= fewItems:
		// With append's fixed steps, the queues of a wide audience would all grow at one message, and
		// memory would leap past its bound.
		step := size/4 + fewItems
		f.buffer, f.head = append(make([]T, 0, size+step/2+rand.IntN(step)), f.items()...), 0
	}
}

func (f *fifo[T]) moveToStart() {
	count := copy(f.buffer, f.items())
	clear(f.buffer[count:])
	f.buffer, f.head = f.buffer[:count], 0
}

// remove takes out items()[index], in time proportional to index.
func (f *fifo[T]) remove(index int) {
	items := f.items()
	if index > 0 {
		copy(items[1:], items[:index])
	}
	var zero T
	items[0] = zero
	if f.head++; f.len() == 0 {
		f.buffer, f.head = f.buffer[:0], 0
		if cap(f.buffer) > spareItems {
			f.buffer = nil
		}
	}
}

func (f *fifo[T]) truncate(count int) {
	clear(f.items()[count:])
	f.buffer = f.buffer[:f.head+count]
}

func (f *fifo[T]) shrink() {
	if f.len() == 0 {
		*f = fifo[T]{}
	}
}
