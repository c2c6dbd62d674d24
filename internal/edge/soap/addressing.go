package soap

import (
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	anonymousAddress = nsAddressing + "/anonymous"
	noAddress        = nsAddressing + "/none"
)

// A Reference is a WS-Addressing endpoint reference. The zero one was not given,
// and counts as anonymous. Its JSON form is stored.
type Reference struct {
	Address string `json:"address,omitempty"`
	// Parameters are its reference parameters, as the header blocks that they become.
	Parameters string `json:"parameters,omitempty"`
}

// Anonymous reports whether a message for r goes back in the HTTP response.
func (r Reference) Anonymous() bool { return r.Address == "" || r.Address == anonymousAddress }

// None reports whether a message for r is to be discarded.
func (r Reference) None() bool { return r.Address == noAddress }

func readReference(e *element) (Reference, error) {
	address, err := readURI(e.child(nsAddressing, "Address"), "wsa:Address")
	if err != nil {
		return Reference{}, err
	}
	var blocks []byte
	for _, parameter := range e.child(nsAddressing, "ReferenceParameters").elements() {
		switch parameter.name.Space {
		case nsSOAP11, nsSOAP12, nsAddressing, nsReliable:
			return Reference{}, fmt.Errorf("the reference parameter %s would pass for one of the broker's own headers", quote(parameter.name.Local))
		}
		if len(parameter.source) <= maxParameterBytes {
			blocks = append(blocks, parameter.standalone(parameterMark(parameter))...)
		}
		if max(len(parameter.source), len(blocks)) > maxParameterBytes {
			return Reference{}, fmt.Errorf("the reference parameters are over the limit of %d bytes", maxParameterBytes)
		}
	}
	return Reference{Address: address, Parameters: string(blocks)}, nil
}

// parameterMark gives the attribute that marks a header block as a reference
// parameter, under a prefix that the block does not use.
func parameterMark(parameter *element) string {
	mark := xml.Name{Space: nsAddressing, Local: "IsReferenceParameter"}
	if slices.ContainsFunc(parameter.attributes, func(a xml.Attr) bool { return a.Name == mark }) {
		return ""
	}
	prefix := "wsa"
	for n := 0; strings.Contains(parameter.source, prefix); n++ {
		prefix = fmt.Sprint("wsa", n)
	}
	return fmt.Sprintf(` xmlns:%s="%s" %[1]s:%[3]s="true"`, prefix, mark.Space, mark.Local)
}

func readURI(e *element, name string) (string, error) {
	switch uri := e.value(); {
	case uri == "":
		return "", fmt.Errorf("the %s is missing", name)
	case len(uri) > maxURIBytes:
		return "", fmt.Errorf("the %s is over the limit of %d bytes", name, maxURIBytes)
	default:
		return uri, nil
	}
}

func (r Reference) write(w *writer, name string) {
	w.open(name)
	if r.Anonymous() {
		r.Address = anonymousAddress
	}
	w.leaf("wsa:Address", r.Address)
	w.close()
}

func (e *Envelope) readAddressing(header *element) *Fault {
	var err error
	if id := header.child(nsAddressing, "MessageID"); id.value() != "" {
		if e.MessageID, err = readURI(id, "wsa:MessageID"); err != nil {
			return InvalidHeader("MessageID", "", err)
		}
	}
	for _, name := range []string{"To", "Action", "MessageID", "ReplyTo", "FaultTo"} {
		if len(slices.Collect(header.all(nsAddressing, name))) > 1 {
			return InvalidHeader(name, "InvalidCardinality", errors.New("it is given twice"))
		}
	}
	e.RelatesTo = header.child(nsAddressing, "RelatesTo").value()
	for _, target := range []struct {
		name      string
		reference *Reference
	}{{"FaultTo", &e.FaultTo}, {"ReplyTo", &e.ReplyTo}} {
		if block := header.child(nsAddressing, target.name); block != nil {
			if *target.reference, err = readReference(block); err != nil {
				return InvalidHeader(target.name, "InvalidEPR", err)
			}
		}
	}
	return nil
}

// writeAddressing sets no mustUnderstand, so that a peer without WS-Addressing can
// ignore these headers.
func (e *Envelope) writeAddressing(w *writer) {
	w.leaf("wsa:Action", e.Action())
	w.optional("wsa:MessageID", e.MessageID)
	w.optional("wsa:RelatesTo", e.RelatesTo)
	if !e.To.Anonymous() {
		w.leaf("wsa:To", e.To.Address)
	}
	switch e.Body.(type) {
	case *CreateSequence, *CloseSequence, *TerminateSequence:
		e.ReplyTo.write(w, "wsa:ReplyTo")
	}
	w.WriteString(e.To.Parameters)
}

// Reply starts the answer to a request, addressed as the request asks.
func (e *Envelope) Reply(body Writable) *Envelope {
	reply := &Envelope{Version: e.Version, To: e.ReplyTo, RelatesTo: e.MessageID, Body: body}
	if _, fault := body.(*Fault); fault && e.FaultTo.Address != "" {
		reply.To = e.FaultTo
	}
	return reply
}

// InvalidHeader is the fault about a WS-Addressing header. The problem is one of
// that specification's subcodes, or empty.
func InvalidHeader(header, problem string, cause error) *Fault {
	return &Fault{
		Code: Sender, Subcode: xml.Name{Space: nsAddressing, Local: "InvalidAddressingHeader"}, problem: problem,
		Reason: fmt.Sprintf("wsa:%s: %v", header, cause),
		detail: func(w *writer) { w.leaf("wsa:ProblemHeaderQName", "wsa:"+header) },
	}
}

// NotSupported is the fault about a request that the broker does not serve.
func NotSupported(body Body) *Fault {
	action, what := "", "an empty Body with no WS-ReliableMessaging 1.1 header"
	if body != nil {
		action, what = shorten(body.action()), "this message"
	}
	if unknown, ok := body.(*Unknown); ok {
		what = describe(unknown.Name)
	}
	fault := &Fault{
		Code: Sender, Subcode: xml.Name{Space: nsAddressing, Local: "ActionNotSupported"},
		Reason: fmt.Sprintf("%s is not supported; the broker serves Notify, Subscribe, Renew and Unsubscribe of %s, and the sequences of %s",
			what, nsNotification, nsReliable),
	}
	if action != "" {
		fault.detail = func(w *writer) {
			w.open("wsa:ProblemAction")
			w.leaf("wsa:Action", action)
			w.close()
		}
	}
	return fault
}

// Unavailable is the fault that asks the sender to try again.
func Unavailable(cause error) *Fault {
	return &Fault{Code: Receiver, Subcode: xml.Name{Space: nsAddressing, Local: "EndpointUnavailable"}, Reason: cause.Error()}
}
