// Package soap reads and writes the SOAP 1.1 and 1.2 messages of WS-Addressing
// 1.0, WS-ReliableMessaging 1.1 and 1.2, and WS-BaseNotification 1.3. It does no
// I/O, and keeps no state.
package soap

const (
	nsSOAP11       = "http://schemas.xmlsoap.org/soap/envelope/"
	nsSOAP12       = "http://www.w3.org/2003/05/soap-envelope"
	nsAddressing   = "http://www.w3.org/2005/08/addressing"
	nsReliable     = "http://docs.oasis-open.org/ws-rx/wsrm/200702"
	nsNotification = "http://docs.oasis-open.org/wsn/b-2"
	nsBaseFaults   = "http://docs.oasis-open.org/wsrf/bf-2"
	nsResource     = "http://docs.oasis-open.org/wsrf/r-2"
	nsInstance     = "http://www.w3.org/2001/XMLSchema-instance"
	nsXML          = "http://www.w3.org/XML/1998/namespace"
	nsHeir         = "urn:heirmq:soap"
)

// Version is a version of SOAP. Its values are stored.
type Version string

// The versions that the broker speaks.
const (
	V11 Version = "1.1"
	V12 Version = "1.2"
)

func (v Version) namespace() string {
	if v == V12 {
		return nsSOAP12
	}
	return nsSOAP11
}

// MediaType is the Content-Type of an envelope that this package has written.
func (v Version) MediaType() string {
	if v == V12 {
		return "application/soap+xml; charset=utf-8"
	}
	return "text/xml; charset=utf-8"
}

// Limits are the bounds on an envelope that an operator can change. Its size is
// bounded by whoever reads it from the network.
type Limits struct {
	// Depth counts elements within each other, from the Envelope.
	Depth int
	// Messages counts those of one Notify.
	Messages int
}

const (
	// maxAttributes is for one element, and includes namespace declarations.
	maxAttributes = 256
	// maxScopeBytes bounds the declarations in force at one element, which may be
	// copied into each message of a Notify.
	maxScopeBytes = 32 << 10
	// The messages of a Notify may gain so much by that, and more for each of them.
	baseGainBytes       = 1 << 20
	gainBytesPerMessage = 1 << 10
	// maxMarkup counts elements, attributes, comments and CDATA sections, each of
	// which takes far longer to read than text of its size.
	maxMarkup = 250_000
	// maxDeadlineBytes bounds a deadline before it is matched.
	maxDeadlineBytes = 256
	// The elements outside the applications' own XML are kept as a tree, which takes
	// many times their size. An envelope may have so many, and more for each message.
	baseElements       = 10_000
	elementsPerMessage = 16
	// maxURIBytes bounds identifiers and addresses, which are stored or sent back.
	maxURIBytes = 2048
	// maxParameterBytes bounds the reference parameters of one address, likewise.
	maxParameterBytes = 8 << 10
	// maxSequences bounds those that one envelope asks about or acknowledges.
	maxSequences = 16
	// maxFilters is for one subscription.
	maxFilters = 256
)
