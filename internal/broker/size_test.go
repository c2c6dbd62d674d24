package broker

import (
	"testing"
	"unsafe"
)

// One more field would move these to the allocator's next size, and make every idle client dearer.
func TestASessionAndItsConnectionKeepTheirSizes(t *testing.T) {
	if size := unsafe.Sizeof(Session{}); size > 760 {
		t.Errorf("a Session has %d bytes; put what few sessions need behind a pointer", size)
	}
	if size := unsafe.Sizeof(Conn{}); size > 384 {
		t.Errorf("a Conn has %d bytes; put what few connections need behind a pointer", size)
	}
}
