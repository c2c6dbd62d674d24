package soap

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// FuzzRead checks that whatever is read can be answered in well-formed XML, and
// that an XML message can be parsed on its own.
func FuzzRead(f *testing.F) {
	for text := range refusals {
		if len(text) < 1000 {
			f.Add([]byte(text))
		}
	}
	f.Add([]byte(notifyOf(`<t:x xmlns="urn:d" h:a="n:b"><y>&amp;<![CDATA[z]]></y><!--c--></t:x>`)))
	f.Add([]byte(subscribeTo(Full, "t:a/*//.|b")))
	f.Add([]byte(wrap(V11, numbered("1")+replyTo(`<t:k a="b">c</t:k>`), `<n:Renew><n:TerminationTime>P1Y2DT3.5S</n:TerminationTime></n:Renew>`)))
	f.Add([]byte(wrap(V12, "", `<rm:CreateSequence><rm:AcksTo><a:Address>b</a:Address></rm:AcksTo></rm:CreateSequence>`)))
	for _, v := range []Version{V11, V12} {
		f.Add((&Envelope{Version: v, Body: SequenceFault(SequenceClosed, "s", "why"), Acknowledgements: []Acknowledgement{{ID: "s"}}}).Bytes())
	}
	f.Add([]byte("P1Y2M3DT4H5M6.5S"))
	f.Add([]byte("2040-06-01T02:00:00.25+02:00"))

	f.Fuzz(func(t *testing.T, data []byte) {
		checkDeadline(t, Deadline(data))
		wellFormed := func(text []byte) {
			if _, fault := parse(string(text), Limits{Depth: 32, Messages: 1000}); fault != nil && !strings.Contains(fault.Reason, "over the limit") {
				t.Fatalf("%v in %s", fault, text)
			}
		}
		e, fault := Read(data, "text/xml", testLimits)
		if fault == nil {
			fault = NotSupported(e.Body)
		}
		wellFormed(e.Reply(fault).Bytes())
		switch body := e.Body.(type) {
		case *Notify:
			for _, m := range body.Messages {
				if m.ContentType == XMLType && !bytes.Contains(data, []byte("contentType")) {
					wellFormed(m.Payload)
				}
			}
		case *Subscribe:
			wellFormed((&Envelope{To: body.Consumer, Body: &Delivery{Expression: body.Expression, Topic: "a"}}).Bytes())
		case *Renew:
			checkDeadline(t, body.Termination)
		}
	})
}

// checkDeadline holds one to be ahead, and the same as a time and as a duration.
func checkDeadline(t *testing.T, deadline Deadline) {
	now := time.Unix(2e9, 0)
	at, _ := deadline.At(now)
	if at.IsZero() {
		return
	}
	for _, form := range []Deadline{Deadline(at.UTC().Format(time.RFC3339Nano)), After(at.Sub(now).Truncate(time.Millisecond))} {
		if again, err := form.At(now); err != nil || at.Before(now) || again.Sub(at).Abs() > 2*time.Millisecond {
			t.Fatalf("%s is %v, and %s is %v, %v", deadline, at, form, again, err)
		}
	}
}

// FuzzDelivery checks that any MQTT topic and payload come back from a Notify as
// they were, in every dialect.
func FuzzDelivery(f *testing.F) {
	for _, name := range []string{"a/b", "/", "_x_/_x", " a\tb ", "_x0041_/_x0041 ", "$SYS/1:2|*/./\x01", "é/\uFFFE\U000F0000", "a\nb", "</a>&"} {
		f.Add(name, []byte(name))
	}
	f.Add("a", []byte("\r\n]]></heir:Text><x/>"))
	f.Add("a", []byte("\xff\x00"))
	f.Add("a", []byte{})

	f.Fuzz(func(t *testing.T, name string, payload []byte) {
		if topic.CheckName(name, 128) != nil || len(name) > maxURIBytes {
			t.Skip()
		}
		for _, dialect := range []Dialect{Simple, Concrete, Full, MQTT} {
			text := (&Envelope{Version: V11, Body: &Delivery{
				Expression: Expression{Dialect: dialect, Paths: []Path{{Filter: "#", Namespace: "urn:t"}}},
				Topic:      name, Payload: payload, ContentType: name, Properties: []packet.UserProperty{{Name: name, Value: name}},
			}}).Bytes()
			got := mustRead(t, string(text)).Body.(*Notify).Messages
			if len(got) != 1 || got[0].Topic != name || got[0].ContentType != name || !bytes.Equal(got[0].Payload, payload) {
				t.Fatalf("got %+v from %s", got, text)
			}
		}
	})
}
