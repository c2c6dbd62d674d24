package packet

import (
	"fmt"
	"strings"
)

// Reason is an MQTT 5 reason code. Encoders translate it for older clients, and
// for a packet type that does not have it.
type Reason byte

// The reason codes that this broker sends or acts on.
const (
	Success                 Reason = 0x00
	DisconnectWithWill      Reason = 0x04
	NoMatchingSubscribers   Reason = 0x10
	NoSubscriptionExisted   Reason = 0x11
	UnspecifiedError        Reason = 0x80
	MalformedPacket         Reason = 0x81
	ProtocolError           Reason = 0x82
	ImplementationError     Reason = 0x83
	UnsupportedVersion      Reason = 0x84
	ClientIDNotValid        Reason = 0x85
	BadUserNameOrPassword   Reason = 0x86
	NotAuthorized           Reason = 0x87
	ServerUnavailable       Reason = 0x88
	ServerBusy              Reason = 0x89
	Banned                  Reason = 0x8A
	ServerShuttingDown      Reason = 0x8B
	BadAuthenticationMethod Reason = 0x8C
	KeepAliveTimeout        Reason = 0x8D
	SessionTakenOver        Reason = 0x8E
	TopicFilterInvalid      Reason = 0x8F
	TopicNameInvalid        Reason = 0x90
	PacketIDNotFound        Reason = 0x92
	ReceiveMaximumExceeded  Reason = 0x93
	TopicAliasInvalid       Reason = 0x94
	PacketTooLarge          Reason = 0x95
	MessageRateTooHigh      Reason = 0x96
	QuotaExceeded           Reason = 0x97
	AdministrativeAction    Reason = 0x98
	PayloadFormatInvalid    Reason = 0x99
	RetainNotSupported      Reason = 0x9A
	QoSNotSupported         Reason = 0x9B
	UseAnotherServer        Reason = 0x9C
	ConnectionRateExceeded  Reason = 0x9F
	MaximumConnectTime      Reason = 0xA0
)

// Failed reports whether the code is an error.
func (r Reason) Failed() bool { return r >= UnspecifiedError }

func (r Reason) String() string { return fmt.Sprintf("0x%02X", byte(r)) }

var reasonWords = map[Reason]string{
	UnspecifiedError: "unspecified error", MalformedPacket: "malformed packet", ProtocolError: "protocol error",
	ImplementationError: "implementation specific error", UnsupportedVersion: "unsupported protocol version",
	ClientIDNotValid: "client id not valid", BadUserNameOrPassword: "bad user name or password", NotAuthorized: "not authorized",
	ServerUnavailable: "server unavailable", ServerBusy: "server busy", Banned: "banned", ServerShuttingDown: "server shutting down",
	KeepAliveTimeout: "keep-alive timeout", SessionTakenOver: "another connection has the client id",
	TopicFilterInvalid: "topic filter invalid", TopicNameInvalid: "topic name invalid", ReceiveMaximumExceeded: "Receive Maximum exceeded",
	PacketTooLarge: "packet too large", MessageRateTooHigh: "message rate too high", QuotaExceeded: "quota exceeded",
	AdministrativeAction: "administrative action", PayloadFormatInvalid: "payload format invalid",
	RetainNotSupported: "retain not supported", QoSNotSupported: "QoS not supported", UseAnotherServer: "use another server",
	ConnectionRateExceeded: "connection rate exceeded",
}

// Explain puts another broker's code into words, for an operator.
func (r Reason) Explain() string {
	if words, known := reasonWords[r]; known {
		return fmt.Sprintf("%s (%s)", words, r)
	}
	return "reason code " + r.String()
}

// definedFor reports whether MQTT 5 lets a packet of this type carry the code.
func (r Reason) definedFor(t Type) bool {
	var codes string
	switch t {
	case TypeConnack:
		codes = "\x80\x81\x82\x83\x84\x85\x86\x87\x88\x89\x8A\x8C\x90\x95\x97\x99\x9A\x9B\x9C\x9D\x9F"
	case TypePuback, TypePubrec:
		codes = "\x10\x80\x83\x87\x90\x91\x97\x99"
	case TypePubrel, TypePubcomp:
		codes = "\x92"
	case TypeSuback:
		codes = "\x01\x02\x80\x83\x87\x8F\x91\x97\x9E\xA1\xA2"
	case TypeUnsuback:
		codes = "\x11\x80\x83\x87\x8F\x91"
	case TypeDisconnect:
		codes = "\x04\x80\x81\x82\x83\x87\x89\x8B\x8C\x8D\x8E\x8F\x90" +
			"\x93\x94\x95\x96\x97\x98\x99\x9A\x9B\x9C\x9D\x9E\x9F\xA0\xA1\xA2"
	}
	return r == Success || strings.IndexByte(codes, byte(r)) >= 0
}

// nearestFor gives the closest code that the type can carry, since a strict
// client takes any other for a broken packet.
func (r Reason) nearestFor(t Type) Reason {
	switch {
	case r.definedFor(t):
		return r
	case !r.Failed():
		return Success
	case t == TypePubrel || t == TypePubcomp:
		return PacketIDNotFound
	case r == Banned || r == BadUserNameOrPassword:
		return NotAuthorized
	case r == ServerShuttingDown && t == TypeConnack:
		return ServerUnavailable
	}
	return UnspecifiedError
}

// Error is a fault in what a client sent: the code to answer with, and the
// cause in words for the log.
type Error struct {
	Reason Reason
	Cause  string
}

func (e *Error) Error() string { return e.Cause }

// Errorf builds an Error.
func Errorf(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Cause: fmt.Sprintf(format, args...)}
}

func malformed(cause string) *Error { return &Error{Reason: MalformedPacket, Cause: cause} }
