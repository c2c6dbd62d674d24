package soap

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Code says whose fault it is, in the words of SOAP 1.2.
type Code string

// The fault codes of SOAP.
const (
	Sender          Code = "Sender"
	Receiver        Code = "Receiver"
	MustUnderstand  Code = "MustUnderstand"
	VersionMismatch Code = "VersionMismatch"
)

// A Fault is a SOAP fault.
type Fault struct {
	Code    Code
	Subcode xml.Name
	Reason  string
	// Time is when it arose, which the faults of WS-BaseNotification tell.
	Time time.Time

	problem string          // the subcode's own subcode, in WS-Addressing
	detail  func(w *writer) // writes the content of the detail
	strange []xml.Name      // the headers that were not understood
	culprit culprit         // set only in a fault that was read
}

// A culprit is what SOAP 1.1's faultcode says, beyond Code and Subcode; 0 if nothing.
type culprit byte

const (
	// unnamed is for an application's own code, which may be about either side.
	unnamed culprit = iota + 1
	// login is for Client.Authentication and its like.
	login
)

// Blame returns a fault of the sender's.
func Blame(format string, args ...any) *Fault {
	return &Fault{Code: Sender, Reason: fmt.Sprintf(format, args...)}
}

func versionMismatch(root xml.Name) *Fault {
	return &Fault{Code: VersionMismatch, Reason: describe(root) + " is not the Envelope of SOAP 1.1 or 1.2"}
}

func notUnderstood(headers []xml.Name) *Fault {
	const listed = 16
	return &Fault{
		Code: MustUnderstand, strange: headers[:min(len(headers), listed)],
		Reason: "the header " + describe(headers[0]) + " is marked mustUnderstand, and is not supported",
	}
}

func describe(name xml.Name) string {
	return "{" + shorten(name.Space) + "}" + shorten(name.Local)
}

func (f *Fault) Error() string {
	name := string(f.Code)
	if f.Subcode.Local != "" {
		name = shorten(f.Subcode.Local)
	}
	return fmt.Sprintf("SOAP fault %s: %s", name, quote(f.Reason))
}

// protocolSpaces begin the namespaces of addressing, reliable messaging and security, with
// their drafts.
var protocolSpaces = []string{
	nsAddressing, "http://docs.oasis-open.org/ws-rx/", "http://docs.oasis-open.org/wss/", "http://docs.oasis-open.org/ws-sx/",
	"http://schemas.xmlsoap.org/ws/", "http://schemas.microsoft.com/ws/",
}

// BlamesBody reports whether a peer's fault is about what the request's Body holds, and not
// about its sequence, addressing or security, or the peer itself. If the fault does not say
// whose it is, the result is byDefault.
func (f *Fault) BlamesBody(byDefault bool) bool {
	switch {
	case f.culprit == login, slices.ContainsFunc(protocolSpaces, func(space string) bool { return strings.HasPrefix(f.Subcode.Space, space) }):
		return false
	case f.culprit == unnamed:
		return byDefault
	}
	return f.Code == Sender
}

// Status is the HTTP status that goes with the fault.
func (f *Fault) Status(v Version) int {
	if v == V12 && f.Code == Sender {
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

func (f *Fault) action() string {
	switch {
	case f.Subcode.Space != "":
		return f.Subcode.Space + "/fault"
	case f.detail != nil:
		return "http://docs.oasis-open.org/wsn/fault"
	}
	return nsAddressing + "/soap/fault"
}

func (f *Fault) subcode() string {
	if f.Subcode.Space == nsReliable {
		return "wsrm:" + f.Subcode.Local
	}
	return "wsa:" + f.Subcode.Local
}

// inHeader reports whether SOAP 1.1, which has no subcodes and keeps its detail
// for faults about the body, carries this one in a SequenceFault header.
func (f *Fault) inHeader() bool {
	return f.Subcode.Space == nsReliable && f.About() != CreateSequenceRefused
}

func (f *Fault) writeDetail(w *writer, name string) {
	if f.detail != nil {
		w.open(name)
		f.detail(w)
		w.close()
	}
}

func (f *Fault) writeHeader(w *writer) {
	switch {
	case f.Code == VersionMismatch:
		w.open("u:Upgrade", "xmlns:u", nsSOAP12)
		w.leaf("u:SupportedEnvelope", "", "qname", "u:Envelope")
		w.leaf("u:SupportedEnvelope", "", "qname", "v:Envelope", "xmlns:v", nsSOAP11)
		w.close()
	case w.version == V12:
		for _, header := range f.strange {
			name, declaration := qualified(header)
			w.leaf("s:NotUnderstood", "", append(declaration, "qname", name)...)
		}
	case f.inHeader():
		w.open("wsrm:SequenceFault")
		w.leaf("wsrm:FaultCode", f.subcode())
		f.writeDetail(w, "wsrm:Detail")
		w.close()
	case f.Subcode.Space == nsAddressing:
		f.writeDetail(w, "wsa:FaultDetail")
	}
}

func (f *Fault) write(w *writer) {
	w.open("s:Fault")
	defer w.close()
	if w.version == V11 {
		f.write11(w)
		return
	}
	w.open("s:Code")
	w.leaf("s:Value", "s:"+string(f.Code))
	if f.Subcode.Space != "" {
		w.open("s:Subcode")
		w.leaf("s:Value", f.subcode())
		if f.problem != "" {
			w.open("s:Subcode")
			w.leaf("s:Value", "wsa:"+f.problem)
			w.close()
		}
		w.close()
	}
	w.close()
	w.open("s:Reason")
	w.leaf("s:Text", f.Reason, "xml:lang", "en")
	w.close()
	f.writeDetail(w, "s:Detail")
}

func (f *Fault) write11(w *writer) {
	code := "s:" + string(f.Code)
	switch {
	case f.Subcode.Space != "" && !f.inHeader():
		code = f.subcode()
	case f.Code == Sender:
		code = "s:Client"
	case f.Code == Receiver:
		code = "s:Server"
	}
	w.leaf("faultcode", code)
	w.leaf("faultstring", f.Reason)
	if f.Subcode.Space == "" {
		f.writeDetail(w, "detail")
	}
}

func readFault(v Version, body, header *element) *Fault {
	var f Fault
	if v == V12 {
		code := body.child(nsSOAP12, "Code")
		f.Code = Code(code.child(nsSOAP12, "Value").qualifiedValue().Local)
		f.Subcode = code.child(nsSOAP12, "Subcode").child(nsSOAP12, "Value").qualifiedValue()
		f.Reason = body.child(nsSOAP12, "Reason").child(nsSOAP12, "Text").value()
	} else {
		code := body.child("", "faultcode").qualifiedValue()
		class, detail, _ := strings.Cut(code.Local, ".")
		switch {
		case strings.HasPrefix(detail, "Auth"):
			f.culprit = login
		case class != "Client" && class != "Server" && code.Space != nsSOAP11:
			f.culprit = unnamed
		}
		switch {
		case code.Space != nsSOAP11 && class != "Server": // some servers leave out the prefix
			f.Code, f.Subcode = Sender, code
		case class == "Client":
			f.Code = Sender
		case class == "Server":
			f.Code = Receiver
		default:
			f.Code = Code(class)
		}
		f.Reason = body.child("", "faultstring").value()
	}
	if code := header.child(nsReliable, "SequenceFault").child(nsReliable, "FaultCode"); code != nil {
		f.Subcode = code.qualifiedValue()
	}
	f.Code = Code(shorten(string(f.Code)))
	return &f
}
