package soap

import (
	"bytes"
	_ "embed" // for the WSDL
)

//go:embed heirmq.wsdl
var wsdl []byte

// WSDL describes the service at an address. It imports nothing.
func WSDL(address string) []byte {
	var escaped writer
	escaped.text(address)
	return bytes.ReplaceAll(wsdl, []byte("{address}"), escaped.Bytes())
}
