package transport

import "github.com/heirmq/heirmq/internal/broker/outbox"

func sizeOf(vector [][]byte) (size int) {
	for _, data := range vector {
		size += len(data)
	}
	return size
}

// dropSent returns the rest of vector, whose slices it may shorten.
func dropSent(vector [][]byte, sent int) [][]byte {
	for len(vector) > 0 && sent >= len(vector[0]) {
		sent, vector = sent-len(vector[0]), vector[1:]
	}
	if sent > 0 {
		vector[0] = vector[0][sent:]
	}
	return vector
}

// appendRange appends up to size bytes of vector, from an offset, as far as one
// Send has room for their slices.
func appendRange(parts, vector [][]byte, from, size int) [][]byte {
	for _, data := range vector {
		if size == 0 || len(parts) == outbox.MaxVector {
			break
		}
		if from < len(data) {
			part := data[from:min(len(data), from+size)]
			parts, size = append(parts, part), size-len(part)
		}
		from = max(0, from-len(data))
	}
	return parts
}

// copyRange copies as much of vector as fits, from an offset.
func copyRange(into []byte, vector [][]byte, from int) (size int) {
	for _, data := range vector {
		size += copy(into[size:], data[min(from, len(data)):])
		from = max(0, from-len(data))
	}
	return size
}
