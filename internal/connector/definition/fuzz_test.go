package definition

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"
)

var seeds = []string{
	`{"id":"a","url":"wss://ann:hunter2@one:1,[::1]/mqtt?key=hunter2","topics":[{"filter":"$share/g/a/#","direction":"in","qos":1,"remote-prefix":"p/"}]}`,
	`{"id":"b","url":"mqtt://hub","user":"ann","password":"hunter2","protocol":5,"keep-alive":"10s","max-packet-size":4096,"topics":[{"filter":"+"}]}`,
	`{"id":"c","url":"mqtts://hub:2/","tls-cert":"c","tls-key-pem":` + quoted(keyText) + `,"clean-start":true,"topics":[{"local-prefix":"a","remote-prefix":"b"}]}`,
}

// FuzzBridge holds a definition that is accepted to come back the same from the form that is stored.
func FuzzBridge(f *testing.F) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) { tryBridge(t, text) })
}

// TestMistypedDefinitions is a short run of the same, with the slips that change a meaning.
func TestMistypedDefinitions(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(23, 1)), 0
	slips := []string{"", "", "/", "#", "+", "@", ":", ",", "?", "%", "%25", "%2F", " ", "[", "]", "0", "-", "$tag/", "$share/", `\n`, "é", `"`, "{", "}"}
	for range 5000 {
		text := seeds[random.IntN(len(seeds))]
		for range 1 + random.IntN(2) {
			at := random.IntN(len(text))
			text = text[:at] + slips[random.IntN(len(slips))] + text[at+random.IntN(2):]
		}
		if tryBridge(t, text) {
			accepted++
		}
	}
	if accepted < 200 {
		t.Errorf("only %d were accepted, so the test shows little", accepted)
	}
}

func tryBridge(t *testing.T, text string) (accepted bool) {
	table, err := read(text)
	if err != nil {
		return false
	}
	var b, stored Bridge
	if err = Decode(table, &b); err == nil {
		err = b.Check()
	}
	if err != nil {
		if strings.ContainsFunc(err.Error(), unicode.IsControl) || table.Blamed(err).Offset > len(text) {
			t.Fatalf("%s: %q is not one plain line about a place in it", text, err)
		}
		return false
	}
	encoded, _ := json.Marshal(b)
	if err := json.Unmarshal(encoded, &stored); err != nil || !reflect.DeepEqual(stored, b) {
		t.Fatalf("%s is %+v, which came back as %+v, %v", text, b, stored, err)
	}
	public := b.Public()
	remote, _ := ParseRemote(b.URL)
	shown, err := ParseRemote(public.URL)
	if err != nil && len(public.URL) <= maxNameBytes || err == nil && !slices.Equal(shown.Addresses, remote.Addresses) ||
		shown.Login != (Login{}) || strings.Contains(public.URL, "?") || public.Password+public.KeyPEM != "" {
		t.Fatalf("%s is shown as %+v, %v", text, public, err)
	}
	return true
}
