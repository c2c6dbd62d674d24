package soap

import "testing"

func TestWhichFaultsBlameTheBody(t *testing.T) {
	const spaces = ` xmlns:app="urn:app" xmlns:wsse="http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd"`
	v11 := func(header, code string) string {
		return wrap(V11, header, `<e:Fault`+spaces+`><faultcode>`+code+`</faultcode></e:Fault>`)
	}
	v12 := func(code, subcode string) string {
		if subcode != "" {
			subcode = `<e:Subcode><e:Value>` + subcode + `</e:Value></e:Subcode>`
		}
		return wrap(V12, "", `<e:Fault`+spaces+`><e:Code><e:Value>`+code+`</e:Value>`+subcode+`</e:Code></e:Fault>`)
	}
	for want, envelopes := range map[[2]bool][]string{
		{true, true}:  {v11("", "e:Client"), v11("", "Client"), v11("", "e:Client.Validation"), v12("e:Sender", ""), v12("e:Sender", "app:BadOrder")},
		{false, true}: {v11("", "app:Trouble")},
		{false, false}: {
			v11("", "e:Server"), v11("", "Server"), v11("", "e:MustUnderstand"), v11("", "e:Client.Authentication"),
			v11("", "a:ActionNotSupported"), v11("", "wsse:FailedAuthentication"),
			v11(`<rm:SequenceFault><rm:FaultCode>rm:UnknownSequence</rm:FaultCode></rm:SequenceFault>`, "e:Client"),
			v12("e:Receiver", "app:BadOrder"), v12("e:VersionMismatch", ""), v12("e:Sender", "rm:WSRMRequired"),
			v12("e:Sender", "a:DestinationUnreachable"), v12("e:Sender", "wsse:InvalidSecurity"),
		},
	} {
		for _, text := range envelopes {
			e, _ := Read([]byte(text), "", testLimits)
			fault, is := e.Body.(*Fault)
			if !is || [2]bool{fault.BlamesBody(false), fault.BlamesBody(true)} != want {
				t.Errorf("%s: want %v from %+v", text, want, e.Body)
			}
		}
	}
}
