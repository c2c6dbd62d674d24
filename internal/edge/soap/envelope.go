package soap

import (
	"encoding/xml"
	"mime"
	"strings"
)

// An Envelope is a SOAP message, with the headers that the broker understands.
type Envelope struct {
	Version Version

	// To gives the address and reference parameters of a message to be written.
	To                   Reference
	MessageID, RelatesTo string
	ReplyTo, FaultTo     Reference

	Sequence         *Sequence
	AckRequested     []string
	Acknowledgements []Acknowledgement

	// Body is nil if it is empty.
	Body Body
}

// A Body is a pointer to one of this package's message types.
type Body interface{ action() string }

// A Writable is a Body that the broker sends.
type Writable interface {
	Body
	write(w *writer)
}

// Unknown is a body that the broker has no use for.
type Unknown struct {
	Name   xml.Name
	Action string
}

func (u *Unknown) action() string { return u.Action }

// VersionOf tells the version from a Content-Type, for a fault about a request
// whose envelope is not read.
func VersionOf(contentType string) Version {
	if mediaType, _, _ := mime.ParseMediaType(contentType); mediaType == "application/soap+xml" {
		return V12
	}
	return V11
}

// Read parses an HTTP body. With a fault it returns as much of the envelope as it
// had understood, by which the fault can be addressed.
func Read(data []byte, contentType string, limits Limits) (*Envelope, *Fault) {
	e := &Envelope{Version: VersionOf(contentType)}
	mediaType, parameters, _ := mime.ParseMediaType(contentType)
	if strings.HasPrefix(mediaType, "multipart/") {
		return e, Blame("MTOM and attachments are not supported; send the envelope alone")
	}
	source, fault := decode(data, parameters["charset"])
	if fault != nil {
		return e, fault
	}
	root, fault := parse(source, limits)
	switch {
	case fault != nil:
		return e, fault
	case root.is(nsSOAP11, "Envelope"):
		e.Version = V11
	case root.is(nsSOAP12, "Envelope"):
		e.Version = V12
	default:
		return e, versionMismatch(root.name)
	}

	parts, space := root.children, e.Version.namespace()
	var header *element
	if len(parts) > 0 && parts[0].is(space, "Header") {
		header, parts = parts[0], parts[1:]
	}
	if len(parts) != 1 || !parts[0].is(space, "Body") {
		return e, Blame("an Envelope holds an optional Header, then a Body, and nothing else")
	}
	blocks := e.blocksForUs(header)
	if fault := e.readHeader(blocks); fault != nil {
		return e, fault
	}
	switch body := parts[0]; {
	case len(body.children) > 1 || body.value() != "":
		return e, Blame("a Body holds one element at most, and no text")
	case len(body.children) == 1:
		e.Body, fault = e.readBody(body.children[0], blocks, limits)
	}
	return e, fault
}

// blocksForUs leaves out the header blocks that are meant for another role.
func (e *Envelope) blocksForUs(header *element) *element {
	ours, attribute := new(element), "actor"
	if e.Version == V12 {
		attribute = "role"
	}
	for _, block := range header.elements() {
		switch block.attribute(e.Version.namespace(), attribute) {
		case "", "http://schemas.xmlsoap.org/soap/actor/next", nsSOAP12 + "/role/next", nsSOAP12 + "/role/ultimateReceiver":
			ours.children = append(ours.children, block)
		}
	}
	return ours
}

func (e *Envelope) readHeader(header *element) *Fault {
	// The addresses come first, since even the fault about another header goes by them.
	addressFault := e.readAddressing(header)
	var strange []xml.Name
	for _, block := range header.children {
		if block.flag(e.Version.namespace(), "mustUnderstand") && !understood[block.name] {
			strange = append(strange, block.name)
		}
	}
	if len(strange) > 0 {
		return notUnderstood(strange)
	}
	if addressFault != nil {
		return addressFault
	}
	return e.readReliability(header)
}

var understood = map[xml.Name]bool{
	{Space: nsAddressing, Local: "To"}:                    true,
	{Space: nsAddressing, Local: "From"}:                  true,
	{Space: nsAddressing, Local: "Action"}:                true,
	{Space: nsAddressing, Local: "MessageID"}:             true,
	{Space: nsAddressing, Local: "RelatesTo"}:             true,
	{Space: nsAddressing, Local: "ReplyTo"}:               true,
	{Space: nsAddressing, Local: "FaultTo"}:               true,
	{Space: nsAddressing, Local: "FaultDetail"}:           true,
	{Space: nsReliable, Local: "Sequence"}:                true,
	{Space: nsReliable, Local: "AckRequested"}:            true,
	{Space: nsReliable, Local: "SequenceAcknowledgement"}: true,
	{Space: nsReliable, Local: "SequenceFault"}:           true,
}

// readBody goes by the element, since toolkits disagree about the actions of
// WS-BaseNotification, and many send none.
func (e *Envelope) readBody(body, header *element, limits Limits) (read Body, fault *Fault) {
	switch body.name.Space {
	case e.Version.namespace():
		if body.name.Local == "Fault" {
			read = readFault(e.Version, body, header)
		}
	case nsReliable:
		read, fault = readSequenceBody(body)
	case nsNotification:
		read, fault = readNotificationBody(body, limits)
	}
	if fault != nil {
		return nil, fault
	}
	if read == nil {
		read = &Unknown{Name: body.name, Action: header.child(nsAddressing, "Action").value()}
	}
	return read, nil
}

// Action is the message's WS-Addressing action.
func (e *Envelope) Action() string {
	switch {
	case e.Body != nil:
		return e.Body.action()
	case len(e.AckRequested) > 0:
		return nsReliable + "/AckRequested"
	}
	return nsReliable + "/SequenceAcknowledgement"
}

// Bytes writes the envelope, whose Body is nil or Writable.
func (e *Envelope) Bytes() []byte {
	w := writer{version: e.Version}
	w.WriteString(xml.Header)
	// There is no default namespace, which would leak into reference parameters.
	w.open("s:Envelope", "xmlns:s", e.Version.namespace(), "xmlns:wsa", nsAddressing, "xmlns:wsrm", nsReliable,
		"xmlns:wsnt", nsNotification, "xmlns:heir", nsHeir)
	w.open("s:Header")
	e.writeAddressing(&w)
	e.writeReliability(&w)
	if fault, ok := e.Body.(*Fault); ok {
		fault.writeHeader(&w)
	}
	w.close()
	w.open("s:Body")
	if e.Body != nil {
		e.Body.(Writable).write(&w)
	}
	w.close()
	w.close()
	w.WriteByte('\n')
	return w.Bytes()
}
