package transport

import (
	"bufio"
	"reflect"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"
)

// FuzzProxyHeader holds our reading to the library's own, which may read ahead.
// Both must find the same header, and leave the same bytes for MQTT.
func FuzzProxyHeader(f *testing.F) {
	const version2 = "\r\n\r\n\x00\r\nQUIT\n"
	f.Add("PROXY TCP4 192.0.2.1 192.0.2.2 1 1883\r\n\x10\x00")
	f.Add("PROXY TCP6 2001:db8::1 2001:db8::2 1 1883\r\n")
	f.Add("PROXY UNKNOWN\r\n\n")
	f.Add(version2 + "\x21\x11\x00\x10\xc0\x00\x02\x01\xc0\x00\x02\x02\x00\x01\x07\x5b\x04\x00\x01x\x10\x00")
	f.Add(version2 + "\x20\x00\x00\x00\x10")
	f.Fuzz(func(t *testing.T, data string) {
		ours, theirs := strings.NewReader(data), bufio.NewReaderSize(strings.NewReader(data), len(data))
		got, err := readProxyHeader(ours)
		want, wantErr := proxyproto.Read(theirs)
		if (err == nil) != (wantErr == nil) || err == nil && (!reflect.DeepEqual(got, want) || ours.Len() != theirs.Buffered()) {
			t.Fatalf("%q: got %+v, %v, with %d bytes left; want %+v, %v, with %d", data, got, err, ours.Len(), want, wantErr, theirs.Buffered())
		}
	})
}
