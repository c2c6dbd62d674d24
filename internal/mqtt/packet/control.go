package packet

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// IndexControl returns the position and size of the first character that a receiver may
// treat as a malformed packet (section 1.5.4), or -1: a control character, or one of
// Unicode's noncharacters. Mosquitto's client library does, so one such message in a
// queue, or among the retained, makes its clients reconnect for ever.
func IndexControl[Text string | []byte](text Text) (index, size int) {
	for ; index < len(text) && len(text) >= 8; index += 8 { // printable ASCII, eight bytes at a time
		const ones = 0x0101010101010101
		b := text[min(index, len(text)-8):][:8] // the last eight may overlap those before
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		if ((word-' '*ones)|(word+ones)|word)&(0x80*ones) != 0 {
			break
		}
	}
	for index < len(text) {
		if text[index]-' ' < 0x7F-' ' {
			index++
			continue
		}
		r, size := utf8.DecodeRuneInString(string(text[index:min(index+utf8.UTFMax, len(text))]))
		if unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r) {
			return index, size
		}
		index += size
	}
	return -1, 0
}

// HasControl reports whether IndexControl finds anything.
func HasControl[Text string | []byte](text Text) bool {
	index, _ := IndexControl(text)
	return index >= 0
}

// MaskControls puts a question mark in place of each byte of those characters, in the topic
// and in the properties that are text. The packet's size stays the same, and the memory
// that it refers to is not written.
func (p *Publish) MaskControls() {
	if HasControl(p.Topic) {
		p.Topic = string(mask([]byte(p.Topic)))
	}
	if len(p.Properties) > 0 {
		p.Properties = maskProperties(p.Properties)
	}
	if len(p.Reserved) > 0 {
		p.Reserved = maskProperties(p.Reserved)
	}
}

func mask(text []byte) []byte {
	for rest := text; ; {
		index, size := IndexControl(rest)
		if index < 0 {
			return text
		}
		copy(rest[index:index+size], "????")
		rest = rest[index+size:]
	}
}

func maskProperties(encoded []byte) []byte {
	for text := range propertyTexts(encoded) {
		if HasControl(text) {
			encoded = bytes.Clone(encoded)
			for text := range propertyTexts(encoded) {
				mask(text)
			}
			break
		}
	}
	return encoded
}
