package soap

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/heirmq/heirmq/internal/broker/sequence"
)

var testLimits = Limits{Depth: 16, Messages: 4}

func wrap(v Version, header, body string) string {
	return `<e:Envelope xmlns:e="` + v.namespace() + `" xmlns:a="` + nsAddressing + `" xmlns:rm="` + nsReliable +
		`" xmlns:n="` + nsNotification + `" xmlns:h="` + nsHeir + `" xmlns:t="urn:topics">` +
		`<e:Header>` + header + `</e:Header><e:Body>` + body + `</e:Body></e:Envelope>`
}

func holder(content string) string {
	return `<n:NotificationMessage><n:Topic>a</n:Topic><n:Message>` + content + `</n:Message></n:NotificationMessage>`
}

func notifyOf(content string) string {
	return wrap(V12, "", "<n:Notify>"+holder(content)+"</n:Notify>")
}

func mustRead(t testing.TB, text string) *Envelope {
	t.Helper()
	e, fault := Read([]byte(text), "text/xml", testLimits)
	if fault != nil {
		t.Fatalf("%v in %s", fault, text)
	}
	return e
}

func TestMessagesKeepTheirContent(t *testing.T) {
	for content, want := range map[string]string{
		`<x>1</x>`:                `<x>1</x>`,
		"\n  <x/>\n":              `<x/>`,
		`<t:x a='&lt;'> 1 </t:x>`: `<t:x xmlns:t="urn:topics" a='&lt;'> 1 </t:x>`,
		`<x type="t:y"/>`:         `<x xmlns:t="urn:topics" type="t:y"/>`,
		`<x>1 -t:y</x>`:           `<x xmlns:t="urn:topics">1 -t:y</x>`,
		`<x>at:y</x>`:             `<x>at:y</x>`,
		`<t:x xmlns:t="urn:own"><![CDATA[<]]><!--c--></t:x>`: `<t:x xmlns:t="urn:own"><![CDATA[<]]><!--c--></t:x>`,
		` 21.5 `:                                        `21.5`,
		`<h:Text> a&lt;&#13;</h:Text>`:                  " a<\r",
		"<h:Binary>\n AP\n 8= </h:Binary>":              "\x00\xff",
		"<x>" + strings.Repeat("<y/>", 20_000) + "</x>": "<x>" + strings.Repeat("<y/>", 20_000) + "</x>",
	} {
		if got := mustRead(t, notifyOf(content)).Body.(*Notify).Messages[0].Payload; string(got) != want {
			t.Errorf("%.80s gave %.80q, want %.80q", content, got, want)
		}
	}

	nested := wrap(V11, "", `<Notify xmlns="`+nsNotification+`" xmlns:t="urn:inner&amp;"><NotificationMessage><Message><t:x><y/></t:x></Message></NotificationMessage></Notify>`)
	want := `<t:x xmlns="` + nsNotification + `" xmlns:t="urn:inner&amp;"><y/></t:x>`
	if got := mustRead(t, nested).Body.(*Notify).Messages[0].Payload; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSavedFormsReadAlike(t *testing.T) {
	clean := notifyOf("<x>Grüße\nzwei</x>")
	want := mustRead(t, clean)
	declared := func(charset string) string { return `<?xml version="1.0" encoding="` + charset + `"?>` + "\n" + clean }
	for name, c := range map[string]struct {
		text, contentType string
		encoding          encoding.Encoding
	}{
		"BOM":              {declared("UTF-8"), "text/xml", unicode.UTF8BOM},
		"CRLF":             {strings.ReplaceAll(declared("utf-8"), "\n", "\r\n"), "", unicode.UTF8},
		"blank first line": {"\n " + declared("utf-8") + "\n\n", "application/x-www-form-urlencoded", unicode.UTF8},
		"indented":         {strings.NewReplacer("><", ">\n\t<", ">a<", ">\n a\n<").Replace(clean), "", unicode.UTF8},
		"UTF-16":           {declared("UTF-16"), "text/xml; charset=utf-8", unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)},
		"UTF-16BE":         {clean, `text/xml; charset="UTF-16BE"`, unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
		"Latin-1 declared": {declared("ISO-8859-1"), "text/xml", charmap.ISO8859_1},
		"Latin-1 by HTTP":  {declared("UTF-8"), "text/xml; charset=iso-8859-1", charmap.ISO8859_1},
		"stale UTF-16":     {declared("utf-16"), "text/xml; charset=utf-8", unicode.UTF8},
	} {
		data, err := c.encoding.NewEncoder().Bytes([]byte(c.text))
		if err != nil {
			t.Fatal(err)
		}
		if got, fault := Read(data, c.contentType, testLimits); fault != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got.Body, fault)
		}
	}
}

func repeat(count int, format string) (text string) {
	for i := range count {
		text += fmt.Sprintf(format, i)
	}
	return text
}

func numbered(number string) string {
	return `<rm:Sequence><rm:Identifier>s</rm:Identifier><rm:MessageNumber>` + number + `</rm:MessageNumber></rm:Sequence>`
}

func replyTo(parameters string) string {
	return `<a:ReplyTo><a:Address>http://a/</a:Address><a:ReferenceParameters>` + parameters + `</a:ReferenceParameters></a:ReplyTo>`
}

// refusals gives a part of the reason for each.
var refusals = map[string]string{
	``:                                       "is not XML",
	`{"a":1}`:                                "is not XML",
	notifyOf("\xfc"):                         `not "utf-8" text`,
	"<\x00a\x00":                             `not "utf-8" text`,
	`<?xml version="1.0" encoding="x"?><a/>`: `character set "x" is unknown`,
	`<!DOCTYPE a [<!ENTITY b "c">]><a/>`:     "no document type declaration",
	notifyOf("&b;"):                          "invalid character entity &b;",
	notifyOf("<x><?php ?></x>"):              "no processing instruction",
	notifyOf("\n\n<x></y>"):                  "line 3: the XML is malformed: <x> is ended by </y>",
	notifyOf("<x><p:y/></x>"):                `the prefix of "p:y" is not declared`,
	notifyOf(`<x a="1" a="2"/>`):             "given twice",
	notifyOf(`<x a="1"b="2"/>`):              "no space follows",
	notifyOf(`<x xmlns:p=""/>`):              "repeated, empty or reserved",
	notifyOf("<x/><y/>"):                     "holds one element",
	notifyOf("<h:Binary>?</h:Binary>"):       "illegal base64",
	notifyOf("<h:Text><b/></h:Text>"):        "hold no elements",
	notifyOf("") + "<a/>":                    "follows the envelope",
	notifyOf("")[:400]:                       "line 1",
	`<a/>`:                                   "{}a is not the Envelope",
	wrap(V11, "", "<a/><b/>"):                "one element at most",
	wrap(V11, "", "<n:Notify/>"):             "holds no wsnt:NotificationMessage",
	wrap(V11, "", "<n:Renew/>"):              "needs a wsnt:TerminationTime",
	wrap(V11, "", "<rm:CloseSequence/>"):     "wsrm:Identifier is missing",
	wrap(V11, numbered("0"), ""):             "start at 1",
	wrap(V11, numbered("one"), ""):           `"one" is not a message number`,

	wrap(V11, numbered("1")+numbered("2"), ""):                              "one wsrm:Sequence header",
	wrap(V11, "<a:To>a</a:To><a:To>b</a:To>", ""):                           "wsa:To: it is given twice",
	wrap(V11, `<t:x e:mustUnderstand="1"/>`, ""):                            "{urn:topics}x is marked mustUnderstand",
	wrap(V12, `<t:x e:mustUnderstand=" true"/>`, ""):                        "{urn:topics}x is marked mustUnderstand",
	wrap(V11, replyTo("<a:To>b</a:To>"), ""):                                "would pass for one of the broker's own",
	wrap(V11, "", "<n:Subscribe><Filter/></n:Subscribe>"):                   "{}Filter is repeated, or does not belong",
	wrap(V11, replyTo(repeat(200, "<t:p%d/>")), ""):                         "limit of 8192 bytes",
	notifyOf(strings.Repeat("<x>", 12)):                                     "limit of 16 elements within each other",
	notifyOf("<x" + repeat(257, ` a%d=">"`) + "/>"):                         "limit of 256 attributes",
	notifyOf(`<x xmlns:p="` + strings.Repeat("u", 33_000) + `"/>`):          "limit of 32768 bytes",
	wrap(V11, strings.Repeat("<x/>", 10_100), ""):                           "limit of 10064 elements",
	wrap(V11, "", "<n:Notify>"+strings.Repeat(holder(""), 5)+"</n:Notify>"): "5 messages are over the limit of 4",

	wrap(V11, repeat(17, "<rm:AckRequested><rm:Identifier>%d</rm:Identifier></rm:AckRequested>"), ""): "limit of 16 sequences",
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for text, want := range refusals {
		if _, fault := Read([]byte(text), "text/xml", testLimits); fault == nil || !strings.Contains(fault.Reason, want) {
			t.Errorf("got %v, want %q", fault, want)
		}
	}
	mustRead(t, notifyOf(strings.Repeat("<x>", 11)+strings.Repeat("</x>", 11)))
	mustRead(t, notifyOf("<x"+repeat(256, ` a%d=">"`)+"/>"))
	mustRead(t, wrap(V11, `<t:x e:mustUnderstand="0"/><t:y e:mustUnderstand="1" e:actor="urn:other"/>`, ""))
	mustRead(t, wrap(V12, `<t:y e:mustUnderstand="1" e:role="`+nsSOAP12+`/role/none"/>`, ""))
}

func TestMarkupOfEveryKindIsBounded(t *testing.T) {
	t.Parallel()
	// Each is followed by an error, which the reader must not get as far as.
	for piece, count := range map[string]int{
		"<y/>": maxMarkup, "<!---->": maxMarkup, "<![CDATA[]]>": maxMarkup, "<y" + repeat(99, ` a%d=""`) + "/>": maxMarkup / 100,
	} {
		_, fault := Read([]byte(notifyOf("<x>"+strings.Repeat(piece, count)+"</wrong>")), "text/xml", testLimits)
		if fault == nil || !strings.Contains(fault.Reason, "limit of 250000 elements, attributes") {
			t.Errorf("%.20s: got %v", piece, fault)
		}
	}
}

func TestMessagesGainOnlySoMuchFromTheirAncestors(t *testing.T) {
	read := func(namespaceBytes int) *Fault {
		notify := `<n:Notify xmlns="` + strings.Repeat("u", namespaceBytes) + `">` + strings.Repeat(holder("<x/>"), 1000) + "</n:Notify>"
		_, fault := Read([]byte(wrap(V12, "", notify)), "text/xml", Limits{Depth: 16, Messages: 1000})
		return fault
	}
	if fault := read(2000); fault != nil {
		t.Error(fault)
	}
	if fault := read(30_000); fault == nil || !strings.Contains(fault.Reason, "copied into the messages are over the limit") {
		t.Errorf("got %v", fault)
	}
}

func TestLongValuesAreRefusedUnread(t *testing.T) {
	if _, err := Deadline("PT" + strings.Repeat("0", 300) + "1S").At(time.Now()); err == nil || !strings.Contains(err.Error(), "at most 256 bytes") {
		t.Errorf("got %v", err)
	}
	typed := func(count int) string {
		return notifyOf(`<h:Text contentType="` + strings.Repeat("_x0041_", count) + `"/>`)
	}
	mustRead(t, typed(maxURIBytes))
	if _, fault := Read([]byte(typed(maxURIBytes+1)), "text/xml", testLimits); fault == nil {
		t.Error("a contentType over the limit was taken")
	}
}

func TestReferenceParametersBecomeHeaders(t *testing.T) {
	request := mustRead(t, wrap(V12, `<a:MessageID> m </a:MessageID>`+replyTo(`<t:key>t:a</t:key><wsa:b xmlns:wsa="urn:b"/>`), ""))
	reply := request.Reply(&UnsubscribeResponse{}).Bytes()
	root, fault := parse(string(reply), testLimits)
	if fault != nil {
		t.Fatal(fault)
	}
	header := root.child(nsSOAP12, "Header")
	key := header.child("urn:topics", "key")
	if key.qualifiedValue().Space != "urn:topics" || !key.flag(nsAddressing, "IsReferenceParameter") ||
		!header.child("urn:b", "b").flag(nsAddressing, "IsReferenceParameter") ||
		header.child(nsAddressing, "To").value() != "http://a/" || header.child(nsAddressing, "RelatesTo").value() != "m" {
		t.Errorf("the reply is %s", reply)
	}
}

func TestAcknowledgementsInAnyOrder(t *testing.T) {
	got := mustRead(t, wrap(V11, `<rm:SequenceAcknowledgement><rm:Identifier>s</rm:Identifier><rm:Final/>
		<rm:AcknowledgementRange Upper="9" Lower="7"/><rm:AcknowledgementRange Upper="2" Lower="1"/></rm:SequenceAcknowledgement>`, ""))
	want := []Acknowledgement{{ID: "s", Ranges: sequence.Ranges{{Lower: 1, Upper: 2}, {Lower: 7, Upper: 9}}, Final: true}}
	if !reflect.DeepEqual(got.Acknowledgements, want) || !reflect.DeepEqual(mustRead(t, string(got.Bytes())).Acknowledgements, want) {
		t.Errorf("got %+v", got.Acknowledgements)
	}
}

func TestFaultsInBothVersions(t *testing.T) {
	closed := SequenceFault(SequenceClosed, "s", "why")
	for _, c := range []struct {
		version Version
		fault   *Fault
		status  int
		want    string
	}{
		{V11, closed, 500, `<wsrm:SequenceFault><wsrm:FaultCode>wsrm:SequenceClosed</wsrm:FaultCode><wsrm:Detail><wsrm:Identifier>s</wsrm:Identifier></wsrm:Detail></wsrm:SequenceFault></s:Header><s:Body><s:Fault><faultcode>s:Client</faultcode>`},
		{V12, closed, 400, `<s:Value>s:Sender</s:Value><s:Subcode><s:Value>wsrm:SequenceClosed</s:Value></s:Subcode>`},
		{V11, SequenceFault(CreateSequenceRefused, "", "why"), 500, `<faultcode>wsrm:CreateSequenceRefused</faultcode>`},
		{V11, NotSupported(&Unknown{Action: "urn:x"}), 500, `<wsa:FaultDetail><wsa:ProblemAction><wsa:Action>urn:x</wsa:Action>`},
		{V12, Unavailable(fmt.Errorf("why")), 500, `<s:Value>s:Receiver</s:Value>`},
		{V11, NotificationFault(UnacceptableTerminationTime, "why"), 500, `<bf:Description>why</bf:Description><wsnt:MinimumTime>`},
	} {
		text := string((&Envelope{Version: c.version, Body: c.fault}).Bytes())
		back := mustRead(t, text).Body.(*Fault)
		if !strings.Contains(text, c.want) || c.fault.Status(c.version) != c.status || back.Subcode != c.fault.Subcode || back.Reason != c.fault.Reason {
			t.Errorf("status %d, read back as %v:\n%s", c.fault.Status(c.version), back, text)
		}
	}
}
