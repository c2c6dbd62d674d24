package soap

import (
	"encoding/xml"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/sequence"
)

// Sequence is the header that numbers a message. A number too large to hold is
// read as one above sequence.MaxNumber.
type Sequence struct {
	ID     string
	Number uint64
}

// An Acknowledgement lists the numbers that a destination has.
type Acknowledgement struct {
	ID     string
	Ranges sequence.Ranges
	// Final says that it will take no more.
	Final bool
}

// CreateSequence asks for a sequence. An Offer of one in the other direction is
// not read: a response without Accept declines it.
type CreateSequence struct {
	AcksTo  Reference
	Expires Deadline
}

// CreateSequenceResponse answers CreateSequence.
type CreateSequenceResponse struct {
	ID      string
	Expires Deadline
}

// Ending is the content of the messages that close and terminate a sequence.
type Ending struct {
	ID string
	// LastNumber is zero if it is not given. It is only written.
	LastNumber uint64
}

type (
	// CloseSequence says that no new message follows, and asks for the final acknowledgement.
	CloseSequence Ending
	// CloseSequenceResponse answers CloseSequence.
	CloseSequenceResponse Ending
	// TerminateSequence lets the destination forget the sequence.
	TerminateSequence Ending
	// TerminateSequenceResponse answers TerminateSequence.
	TerminateSequenceResponse Ending
)

func (*CreateSequence) action() string            { return nsReliable + "/CreateSequence" }
func (*CreateSequenceResponse) action() string    { return nsReliable + "/CreateSequenceResponse" }
func (*CloseSequence) action() string             { return nsReliable + "/CloseSequence" }
func (*CloseSequenceResponse) action() string     { return nsReliable + "/CloseSequenceResponse" }
func (*TerminateSequence) action() string         { return nsReliable + "/TerminateSequence" }
func (*TerminateSequenceResponse) action() string { return nsReliable + "/TerminateSequenceResponse" }

func readIdentifier(e *element) (string, *Fault) {
	id, err := readURI(e.child(nsReliable, "Identifier"), "wsrm:Identifier")
	if err != nil {
		return "", Blame("wsrm:%s: %v", e.name.Local, err)
	}
	return id, nil
}

func readNumber(text string) (uint64, *Fault) {
	number, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, Blame("%s is not a message number", quote(text))
	}
	return number, nil
}

func (e *Envelope) readReliability(header *element) *Fault {
	for _, block := range header.children {
		if block.name.Space != nsReliable || !understood[block.name] || block.name.Local == "SequenceFault" {
			continue
		}
		id, fault := readIdentifier(block)
		switch {
		case fault != nil:
		case block.name.Local == "Sequence":
			fault = e.readSequence(id, block)
		case block.name.Local == "SequenceAcknowledgement":
			fault = e.readAcknowledgement(id, block)
		case !slices.Contains(e.AckRequested, id):
			e.AckRequested = append(e.AckRequested, id)
		}
		if fault != nil {
			return fault
		}
		if max(len(e.AckRequested), len(e.Acknowledgements)) > maxSequences {
			return Blame("the envelope is over the limit of %d sequences", maxSequences)
		}
	}
	return nil
}

func (e *Envelope) readSequence(id string, block *element) *Fault {
	number, fault := readNumber(block.child(nsReliable, "MessageNumber").value())
	switch {
	case fault != nil:
		return fault
	case number == 0:
		return Blame("message numbers start at 1")
	case e.Sequence != nil:
		return Blame("a message has one wsrm:Sequence header at most")
	}
	e.Sequence = &Sequence{ID: id, Number: number}
	return nil
}

// readAcknowledgement takes a Nack for an acknowledgement of nothing.
func (e *Envelope) readAcknowledgement(id string, block *element) *Fault {
	var ranges []sequence.Range
	for span := range block.all(nsReliable, "AcknowledgementRange") {
		lower, fault := readNumber(span.attribute("", "Lower"))
		if fault != nil {
			return fault
		}
		upper, fault := readNumber(span.attribute("", "Upper"))
		if fault != nil {
			return fault
		}
		ranges = append(ranges, sequence.Range{Lower: lower, Upper: upper})
	}
	e.Acknowledgements = append(e.Acknowledgements, Acknowledgement{
		ID: id, Ranges: sequence.Normalize(ranges...), Final: block.child(nsReliable, "Final") != nil,
	})
	return nil
}

func (e *Envelope) writeReliability(w *writer) {
	if e.Sequence != nil {
		w.open("wsrm:Sequence", "s:mustUnderstand", "1")
		w.leaf("wsrm:Identifier", e.Sequence.ID)
		w.leaf("wsrm:MessageNumber", strconv.FormatUint(e.Sequence.Number, 10))
		w.close()
	}
	for _, id := range e.AckRequested {
		Ending{ID: id}.write(w, "wsrm:AckRequested")
	}
	for _, ack := range e.Acknowledgements {
		ack.write(w)
	}
}

func (a Acknowledgement) write(w *writer) {
	w.open("wsrm:SequenceAcknowledgement")
	w.leaf("wsrm:Identifier", a.ID)
	for _, r := range a.Ranges {
		w.leaf("wsrm:AcknowledgementRange", "", "Lower", strconv.FormatUint(r.Lower, 10), "Upper", strconv.FormatUint(r.Upper, 10))
	}
	if len(a.Ranges) == 0 {
		w.leaf("wsrm:None", "")
	}
	if a.Final {
		w.leaf("wsrm:Final", "")
	}
	w.close()
}

func readSequenceBody(body *element) (Body, *Fault) {
	expires := Deadline(body.child(nsReliable, "Expires").value())
	id, fault := readIdentifier(body)
	switch body.name.Local {
	case "CreateSequence":
		acksTo, err := readReference(body.child(nsReliable, "AcksTo"))
		if err != nil {
			return nil, SequenceFault(CreateSequenceRefused, "", "wsrm:AcksTo: "+err.Error())
		}
		return &CreateSequence{AcksTo: acksTo, Expires: expires}, nil
	case "CreateSequenceResponse":
		return &CreateSequenceResponse{ID: id, Expires: expires}, fault
	case "CloseSequence":
		return &CloseSequence{ID: id}, fault
	case "CloseSequenceResponse":
		return &CloseSequenceResponse{ID: id}, fault
	case "TerminateSequence":
		return &TerminateSequence{ID: id}, fault
	case "TerminateSequenceResponse":
		return &TerminateSequenceResponse{ID: id}, fault
	}
	return nil, nil
}

func (c *CreateSequence) write(w *writer) {
	w.open("wsrm:CreateSequence")
	c.AcksTo.write(w, "wsrm:AcksTo")
	w.optional("wsrm:Expires", string(c.Expires))
	w.close()
}

func (c *CreateSequenceResponse) write(w *writer) {
	w.open("wsrm:CreateSequenceResponse")
	w.leaf("wsrm:Identifier", c.ID)
	w.optional("wsrm:Expires", string(c.Expires))
	w.leaf("wsrm:IncompleteSequenceBehavior", "NoDiscard")
	w.close()
}

func (e Ending) write(w *writer, name string) {
	w.open(name)
	w.leaf("wsrm:Identifier", e.ID)
	if e.LastNumber > 0 {
		w.leaf("wsrm:LastMsgNumber", strconv.FormatUint(e.LastNumber, 10))
	}
	w.close()
}

func (c *CloseSequence) write(w *writer)         { Ending(*c).write(w, "wsrm:CloseSequence") }
func (c *CloseSequenceResponse) write(w *writer) { Ending(*c).write(w, "wsrm:CloseSequenceResponse") }
func (t *TerminateSequence) write(w *writer)     { Ending(*t).write(w, "wsrm:TerminateSequence") }
func (t *TerminateSequenceResponse) write(w *writer) {
	Ending(*t).write(w, "wsrm:TerminateSequenceResponse")
}

// A SequenceProblem names a fault of WS-ReliableMessaging.
type SequenceProblem string

// The faults of WS-ReliableMessaging.
const (
	SequenceTerminated     SequenceProblem = "SequenceTerminated"
	UnknownSequence        SequenceProblem = "UnknownSequence"
	InvalidAcknowledgement SequenceProblem = "InvalidAcknowledgement"
	MessageNumberRollover  SequenceProblem = "MessageNumberRollover"
	CreateSequenceRefused  SequenceProblem = "CreateSequenceRefused"
	SequenceClosed         SequenceProblem = "SequenceClosed"
	WSRMRequired           SequenceProblem = "WSRMRequired"
)

// SequenceFault returns a fault of the sender's, about the sequence id if there is one.
func SequenceFault(problem SequenceProblem, id, reason string) *Fault {
	f := &Fault{Code: Sender, Subcode: xml.Name{Space: nsReliable, Local: string(problem)}, Reason: reason}
	if id != "" {
		f.detail = func(w *writer) {
			w.leaf("wsrm:Identifier", id)
			if problem == MessageNumberRollover {
				w.leaf("wsrm:MaxMessageNumber", strconv.FormatUint(sequence.MaxNumber, 10))
			}
		}
	}
	return f
}

// Fault returns the InvalidAcknowledgement fault about a.
func (a Acknowledgement) Fault() *Fault {
	f := SequenceFault(InvalidAcknowledgement, "", "the acknowledgement covers messages that have not been sent")
	f.detail = a.write
	return f
}

// About names the fault if it is one of WS-ReliableMessaging's.
func (f *Fault) About() SequenceProblem {
	if f == nil || f.Subcode.Space != nsReliable {
		return ""
	}
	return SequenceProblem(f.Subcode.Local)
}
