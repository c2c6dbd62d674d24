package packet

import "fmt"

// Reason is an MQTT 5 reason code. Encoders translate it for older clients.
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
	QuotaExceeded           Reason = 0x97
	AdministrativeAction    Reason = 0x98
	ConnectionRateExceeded  Reason = 0x9F
	MaximumConnectTime      Reason = 0xA0
)

// Failed reports whether the code is an error.
func (r Reason) Failed() bool { return r >= UnspecifiedError }

func (r Reason) String() string { return fmt.Sprintf("0x%02X", byte(r)) }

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
