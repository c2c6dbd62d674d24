package topic

import (
	"strings"
	"testing"
)

func TestCheckNameJudgesEveryByteAtEveryPlace(t *testing.T) {
	for size := 1; size <= 25; size++ {
		for at := range size {
			for value := range 256 {
				name := []byte(strings.Repeat("a", size))
				name[at] = byte(value)
				valid := value != 0 && value != '+' && value != '#' && value < 0x80
				if err := CheckName(string(name), 100); (err == nil) != valid {
					t.Fatalf("CheckName(%q) = %v", name, err)
				}
			}
		}
	}
}
