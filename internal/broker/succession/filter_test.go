package succession

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

const testMAC = "02:00:5e:ab:cd:ef"

func TestParse(t *testing.T) {
	offer := func(o Offer) Request { return Request{Kind: KindOffer, Offer: &o} }
	declaration := func(d Declaration, successors ...Successor) Request {
		if d.Successors = successors; d.Expiry == 0 {
			d.Expiry = 24 * time.Hour
		}
		return Request{Kind: KindDeclaration, Declaration: &d}
	}
	spare := Successor{ID: "spare"}
	for filter, want := range map[string]Request{
		"$heir/standby":           offer(Offer{Standby: true}),
		"$heir/standby?":          offer(Offer{Standby: true}),
		"$heir/standby/acme":      offer(Offer{Standby: true, Vendor: "acme"}),
		"$heir/offer":             offer(Offer{}),
		"$heir/offer/a%2Fb%20c":   offer(Offer{Vendor: "a/b c"}),
		"$heir/offer?all":         offer(Offer{All: true}),
		"$heir/offer?all=true":    offer(Offer{All: true}),
		"$heir/offer?all=false":   offer(Offer{}),
		"$heir/offer?for=a%2Cb,c": offer(Offer{For: []string{"a,b", "c"}}),
		"$heir/standby/acme?all&mac=" + testMAC + "&capacity=3&for=a,b": offer(Offer{
			Standby: true, Vendor: "acme", All: true, MAC: testMAC, Capacity: 3, For: []string{"a", "b"},
		}),

		"$heir/successor/spare":            declaration(Declaration{}, spare),
		"$heir/successor/spare?on=failure": declaration(Declaration{}, spare),
		"$heir/successor/Küche 1":          declaration(Declaration{}, Successor{ID: "Küche 1"}),
		"$heir/successor/urn:pump:7":       declaration(Declaration{}, Successor{ID: "urn:pump:7"}),
		"$heir/successor/%2A,mac%3Ax":      declaration(Declaration{}, Successor{ID: "*"}, Successor{ID: "mac:x"}),
		"$heir/successor/spare,mac:" + testMAC + ",*?vendor=a%26b": declaration(
			Declaration{Vendor: "a&b"}, spare, Successor{MAC: testMAC}, Successor{Any: true}),
		"$heir/successor/spare?on=any&grace=5s&stall=1m30s&expiry=2h": declaration(
			Declaration{OnAny: true, Grace: 5 * time.Second, Stall: 90 * time.Second, Expiry: 2 * time.Hour}, spare),

		"$heir/candidates":       {Kind: KindCandidates},
		"$heir/candidates/a%2Bb": {Kind: KindCandidates, Vendor: "a+b"},
		"$heir/events":           {Kind: KindEvents},
	} {
		if got, err := Parse(filter); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Parse(%q) = %+v (%+v, %+v), %v", filter, got, got.Offer, got.Declaration, err)
		}
	}
}

func TestMalformedFilterNamesItsCause(t *testing.T) {
	const unknown = "the $heir/ filters are"
	for filter, cause := range map[string]string{
		"$heir/":                 unknown,
		"$heir/Standby":          unknown,
		"$heir/successors/a":     unknown,
		"$heir/events/a":         unknown,
		"$heir/events?all":       unknown,
		"$heir/candidates?all":   unknown,
		"$heir/#":                "no wildcards",
		"$heir/successor/+":      "no wildcards",
		"$heir/standby/":         "not empty",
		"$heir/standby/a/b":      "write / in a name as %2F",
		"$heir/successor/a/b":    "write / in a name as %2F",
		"$heir/standby/100%":     "write % as %25",
		"$heir/candidates/%zz":   "write % as %25",
		"$heir/standby/caf%E9":   "UTF-8",
		"$heir/successor/a%FF":   "UTF-8",
		"$heir/successor/a%2":    "write % as %25",
		"$heir/successor":        "no successor is named",
		"$heir/successor?on=any": "no successor is named",
		"$heir/successor/a,,b":   "name is empty",
		"$heir/successor/a,":     "name is empty",
		"$heir/successor/pump*":  "write * in a name as %2A",

		"$heir/successor/a&grace=5s":         "options start with ?",
		"$heir/standby/acme&all":             "options start with ?",
		"$heir/successor/mac:":               `"" is not a MAC address`,
		"$heir/successor/mac:02:00:5e":       `"02:00:5e" is not a MAC address`,
		"$heir/successor/a?on=never":         "failure or any",
		"$heir/successor/a?on":               "failure or any",
		"$heir/successor/a?grace=5":          `"grace=5": time: missing unit`,
		"$heir/successor/a?stall=soon":       `"stall=soon": time: invalid duration`,
		"$heir/successor/a?expiry=1d":        `"expiry=1d": time: unknown unit`,
		"$heir/successor/a?grace=-1s":        "cannot be negative",
		"$heir/successor/a?stall=-1s":        "cannot be negative",
		"$heir/successor/a?expiry=0s":        "longer than zero",
		"$heir/successor/a?vendor=%":         "write % as %25",
		"$heir/successor/*?vendor=a?on=any":  "write ? in a name as %3F",
		"$heir/successor/a?all":              "on, grace, stall, expiry and vendor",
		"$heir/successor/a?on=any&on=any":    `"on" is given twice`,
		"$heir/standby?grace=5s":             "all, mac, capacity and for",
		"$heir/standby?all&":                 "all, mac, capacity and for",
		"$heir/standby?all=yes":              "true or false",
		"$heir/standby?capacity=0":           "whole number from 1",
		"$heir/standby?capacity=1.5":         "whole number from 1",
		"$heir/standby?capacity":             "whole number from 1",
		"$heir/standby?mac=gg:00:5e:ab:cd:0": "not a MAC address",
		"$heir/standby?for=":                 "client id in for is empty",
		"$heir/standby?for=*":                "write * in a name as %2A",

		"$heir/successor/a" + strings.Repeat(",a", MaxSuccessors): "65 successors are over the limit of 64",
		"$heir/standby?for=a" + strings.Repeat(",a", MaxFor):      "1025 clients in for are over the limit of 1024",
	} {
		if _, err := Parse(filter); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("Parse(%.50q): %v; want an error with %q", filter, err, cause)
		}
	}
}

func TestListsMayReachTheirLimits(t *testing.T) {
	for _, filter := range []string{
		"$heir/successor/a" + strings.Repeat(",a", MaxSuccessors-1),
		"$heir/standby?for=a" + strings.Repeat(",a", MaxFor-1),
	} {
		if _, err := Parse(filter); err != nil {
			t.Errorf("Parse(%.30q): %v", filter, err)
		}
	}
}

func TestMACSpellings(t *testing.T) {
	for _, spelling := range []string{
		"02:00:5e:ab:cd:ef", "02-00-5e-ab-cd-ef", "02.00.5e.ab.cd.ef", "0200.5eab.cdef", "02%3a00%3a5e%3aab%3acd%3aef",
	} {
		for _, text := range []string{spelling, strings.ToUpper(spelling)} {
			if got, err := Parse("$heir/standby?mac=" + text); err != nil || got.Offer.MAC != testMAC {
				t.Errorf("an offer with %s: %+v, %v", text, got.Offer, err)
			}
			if got, err := ParseSuccessor("mac:" + text); err != nil || got != (Successor{MAC: testMAC}) {
				t.Errorf("a successor with %s: %v, %v", text, got, err)
			}
		}
	}
}

func TestSuccessorsSurviveEncoding(t *testing.T) {
	successors := []Successor{{Any: true}, {MAC: testMAC}}
	for _, id := range []string{"*", "mac:" + testMAC, "/+#?,%*&:", "%2F", "a=b", " é 泵 "} {
		successors = append(successors, Successor{ID: id})
	}
	for r := rune(1); r < 0x100; r++ {
		successors = append(successors, Successor{ID: "a" + string(r)})
	}
	for _, want := range successors {
		filter := "$heir/successor/" + want.String() + ",last?on=any"
		got, err := Parse(filter)
		if err != nil || !reflect.DeepEqual(got.Declaration.Successors, []Successor{want, {ID: "last"}}) {
			t.Errorf("Parse(%q) = %+v, %v", filter, got.Declaration, err)
		}
	}
}
