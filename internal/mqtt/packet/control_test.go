package packet

import (
	"strings"
	"testing"
)

func TestIndexControlFindsEachASCIIControlAtEveryPlace(t *testing.T) {
	for size := 1; size <= 25; size++ {
		for at := range size {
			for value := range byte(0x80) {
				text, want := []byte(strings.Repeat("a", size)), -1
				if text[at] = value; value < ' ' || value == 0x7F {
					want = at
				}
				if index, _ := IndexControl(text); index != want {
					t.Fatalf("IndexControl(%q) = %d; want %d", text, index, want)
				}
			}
		}
	}
}
