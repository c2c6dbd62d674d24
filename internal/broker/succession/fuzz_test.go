package succession

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// spell writes a request as a filter, with all of its options.
func spell(r Request) string {
	name := func(text string) string { return Successor{ID: text}.String() }
	var items []string
	switch r.Kind {
	case KindCandidates:
		return strings.TrimSuffix(Prefix+"candidates/"+name(r.Vendor), "/")
	case KindDeclaration:
		d := r.Declaration
		for _, s := range d.Successors {
			items = append(items, s.String())
		}
		return fmt.Sprintf("%ssuccessor/%s?on=%s&grace=%v&stall=%v&expiry=%v&vendor=%s", Prefix, strings.Join(items, ","),
			map[bool]string{true: "any", false: "failure"}[d.OnAny], d.Grace, d.Stall, d.Expiry, name(d.Vendor))
	case KindOffer:
		o := r.Offer
		text := Prefix + strings.TrimSuffix(map[bool]string{true: "standby/", false: "offer/"}[o.Standby]+name(o.Vendor), "/") + fmt.Sprint("?all=", o.All)
		if o.MAC != "" {
			text += "&mac=" + o.MAC
		}
		if o.Capacity != 0 {
			text += fmt.Sprint("&capacity=", o.Capacity)
		}
		for _, id := range o.For {
			items = append(items, name(id))
		}
		if items != nil {
			text += "&for=" + strings.Join(items, ",")
		}
		return text
	}
	return EventsFilter
}

// FuzzParse holds a request to be the same once it is spelled anew, or stored.
func FuzzParse(f *testing.F) {
	f.Add("standby/a%2Fb?all&mac=0200.5eAB.cdef&capacity=3&for=a%2Cb,c")
	f.Add("successor/spare,mac:02-00-5e-ab-cd-ef,*,%2A?on=any&grace=5s&stall=1m30s&expiry=2h&vendor=a%26b")
	f.Add("offer?all=false")
	f.Add("candidates/Küche 1")
	f.Add("events")
	f.Fuzz(func(t *testing.T, text string) {
		request, err := Parse(Prefix + text)
		if err != nil {
			return
		}
		if again, err := Parse(spell(request)); err != nil || !reflect.DeepEqual(again, request) {
			t.Fatalf("%q, spelled as %q, came back as %q, %v", text, spell(request), spell(again), err)
		}
		var stored Request
		encoded, _ := json.Marshal(request)
		if err := json.Unmarshal(encoded, &stored); err != nil || !reflect.DeepEqual(stored, request) {
			t.Fatalf("%q, stored as %s, came back as %q, %v", text, encoded, spell(stored), err)
		}
	})
}
