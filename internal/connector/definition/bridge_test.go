package definition

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/broker/limits"
)

const (
	keyText  = "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\n"
	certText = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
)

func read(text string) (*Value, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return ReadJSON(decoder)
}

// with returns a sound bridge with some fields laid over it, and the field that an error blames.
func with(t *testing.T, fields string) (b Bridge, blamed string, _ error) {
	t.Helper()
	b = Bridge{ID: "a", URL: "mqtts://hub", Topics: []Topic{{Filter: "data/#"}}}
	table, err := read("{" + fields + "}")
	if err != nil {
		t.Fatal(fields, err)
	}
	if err = Decode(table, &b); err == nil {
		err = b.Check()
	}
	return b, table.Blamed(err).Name, err
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text)
	return string(encoded)
}

func TestSoundDefinitions(t *testing.T) {
	for _, fields := range []string{
		`"id":"zoë 7"`, `"url":"wss://ann:pw@one,two:8443/mqtt?key=1"`, `"url":"mqtt://ann@hub","password":"pw"`,
		`"password":"pw","protocol":5`, `"user":"ann","password-file":"pw"`, `"bind-address":"::1"`,
		`"tls-ca":"ca","tls-any-name":true,"tls-cert":"c","tls-key-pem":` + quoted(keyText), `"tls-min-version":1.3`,
		`"keep-alive":"65535s","session-expiry":"4294967295s","min-backoff":"1ms","max-backoff":"24h"`,
		`"max-in-flight":16384,"max-packet-size":"256MiB"`, `"max-packet-size":64,"keep-alive":0`,
		`"client-id":"a+b","notifications":"off"`, `"client-id":"a#","notification-topic":"state"`,
		`"topics":[{"local-prefix":"a","remote-prefix":"b","direction":"both","qos":0}]`,
		`"topics":[{"filter":"$share/g/#","direction":"in","remote-prefix":"a/"},{"filter":"$tag/site/#"},{"filter":"$heir/successor/b"}]`,
		`"topics":[{"filter":"$SYS/#","remote-prefix":"site7/"},{"filter":"#","local-prefix":"$SYS/"}]`,
	} {
		if _, _, err := with(t, fields); err != nil {
			t.Errorf("%s: %v", fields, err)
		}
	}
}

func TestErrorsBlameAFieldAndQuoteNoSecret(t *testing.T) {
	for _, c := range []struct{ fields, blamed, words string }{
		{`"id":"a/b"`, "id", "id is 1 to 256 bytes"},
		{`"id":""`, "id", "id is 1 to"},
		{`"id":7`, "id", "id takes text in quotes"},
		{`"url":"tcp://ann:hunter2@hub"`, "url", "url: give a URL"},
		{`"url":"mqtt://hub","tls-ca":"ca"`, "url", "no effect on mqtt://"},
		{`"url":"mqtt://ann:hunter2@hub","user":"bob"`, "url", "given twice"},
		{`"url":"mqtt://ann:hunter2@hub","password-file":"p"`, "url", "given twice"},
		{`"url":"a","url":"b"`, "url", "url is given twice"},
		{`"password":"hunter2"`, "", "needs protocol"},
		{`"user":"a","password":"hunter2","password-file":"p"`, "password-file", "both given"},
		{`"user":"a","password":` + quoted(strings.Repeat("hunter2", 10_000)), "password", "up to 65535"},
		{`"password":["hunter2"]`, "password", "takes text"},
		{`"user":"a\n"`, "user", "control"},
		{`"username":"a"`, "username", `did you mean "user"?`},
		{`"Client_ID":"a"`, "Client_ID", `did you mean "client-id"?`},
		{`"cleansession":true`, "cleansession", `did you mean "clean-start"?`},
		{`"topic":[]`, "topic", `did you mean "topics"?`},
		{`"colour":"hunter2"`, "colour", `unknown field "colour"`},
		{`"tls-key":` + quoted(keyText), "tls-key", "goes in tls-key-pem"},
		{`"tls-key":"hunter2\nhunter2"`, "tls-key", "control character"},
		{`"tls-key-pem":"hunter2.key"`, "tls-key-pem", "text of a PEM file"},
		{`"tls-cert-pem":` + quoted(certText+keyText) + `,"tls-key-pem":` + quoted(keyText), "tls-cert-pem", "holds a private key"},
		{`"tls-ca":"ca","tls-ca-pem":` + quoted(certText), "tls-ca", "both given"},
		{`"tls-cert":"c"`, "", "go together"},
		{`"tls-any-name":true`, "tls-any-name", "needs tls-ca"},
		{`"tls-min-version":"1.1"`, "tls-min-version", `"1.2" or "1.3"`},
		{`"tls-alpn":"a\u0000"`, "", "control"},
		{`"protocol":4`, "protocol", `protocol is "5", "3.1.1" or "3.1", not "4"`},
		{`"bind-address":"eth0"`, "bind-address", "not an IP address"},
		{`"client-id":"a+b"`, "client-id", "set notification-topic"},
		{`"notification-topic":"a/#"`, "notification-topic", "wildcard"},
		{`"notifications":true`, "notifications", "takes text"},
		{`"notifications":"remote"`, "notifications", `"both", "local" or "off"`},
		{`"clean-start":"true"`, "clean-start", "true or false, without quotes"},
		{`"keep-alive":60`, "keep-alive", `a duration such as "30s"`},
		{`"keep-alive":"60"`, "keep-alive", `keep-alive: "60" is not a duration`},
		{`"keep-alive":"1500ms"`, "keep-alive", "whole seconds"},
		{`"keep-alive":"65536s"`, "keep-alive", "1 to 65535"},
		{`"session-expiry":"-1s"`, "session-expiry", "1 to 4294967295"},
		{`"min-backoff":"2s","max-backoff":"1s"`, "min-backoff", "not the longer"},
		{`"max-in-flight":16385`, "max-in-flight", "1 to 16384"},
		{`"max-in-flight":1.5`, "max-in-flight", "whole number"},
		{`"max-packet-size":16`, "max-packet-size", "from 64 bytes"},
		{`"max-packet-size":"1,5MB"`, "max-packet-size", "ambiguous"},
		{`"topics":[]`, "topics", "1 to 256 filters"},
		{`"topics":"a/#"`, "topics", "takes a list"},
		{`"topics":["a/#"]`, "1", "topics, number 1: expected fields such as filter"},
		{`"topics":[{"filter":"a"},{"filter":"b","qos":3}]`, "qos", "topics, number 2: qos is 0, 1 or 2"},
		{`"topics":[{"filter":"a","qos":"1"}]`, "qos", "without quotes"},
		{`"topics":[{"topic":"a"}]`, "topic", `did you mean "filter"?`},
		{`"topics":[{"filter":"a","direction":"up"}]`, "direction", `not "up"`},
		{`"topics":[{"local-prefix":"a"}]`, "1", "both prefixes"},
		{`"topics":[{"filter":"a/#/b"}]`, "1", `"a/#/b"`},
		{`"topics":[{"filter":"#","remote-prefix":"site7"}]`, "1", "may need a /"},
		{`"topics":[{"filter":"a","local-prefix":"+/"}]`, "1", "wildcard"},
		{`"topics":[{"filter":"a","local-prefix":"$share/g/"}]`, "1", "not in a prefix"},
		{`"topics":[{"filter":"standby","remote-prefix":"$heir/"}]`, "1", "not in a prefix"},
		{`"topics":[{"filter":"$share/g/a","direction":"both"}]`, "1", "in or out"},
		{`"topics":[{"filter":"$share/g"}]`, "filter", `filter "$share/g"`},
		{`"topics":[{"filter":"$heir/standby","direction":"in"}]`, "1", "goes out"},
	} {
		_, blamed, err := with(t, c.fields)
		if err == nil || blamed != c.blamed || !strings.Contains(err.Error(), c.words) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%.200s: got %v, about %q; want %q, about %q", c.fields, err, blamed, c.words, c.blamed)
		}
	}
}

func TestOnlyWhatCannotBeMeantIsTidied(t *testing.T) {
	got, _, err := with(t, `"url":" mqtt://b ","protocol":5.0,"notifications":"Off","keep-alive":" 1m","user":"Ann ","password":" pw",
		"client-id":null,"topics":[{"filter":"A ","direction":" IN","qos":0}]`)
	want := Bridge{
		ID: "a", URL: "mqtt://b", Protocol: MQTT5, Notifications: NotifyOff, KeepAlive: limits.Duration(time.Minute),
		Login: Login{User: "Ann ", Password: " pw"}, Topics: []Topic{{Filter: "A ", Direction: In, QoS: new(0)}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestEveryFieldHasOneNameInTOMLAndJSON(t *testing.T) {
	for _, definition := range []reflect.Type{reflect.TypeFor[Bridge](), reflect.TypeFor[Topic]()} {
		for _, field := range reflect.VisibleFields(definition) {
			inJSON, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if inTOML, _, _ := strings.Cut(field.Tag.Get("toml"), ","); inJSON != inTOML || (inJSON == "") != field.Anonymous {
				t.Errorf("%s is %q and %q", field.Name, inJSON, inTOML)
			}
		}
	}
}

func TestParseRemote(t *testing.T) {
	for text, want := range map[string]string{
		"mqtt://Hub":                     "mqtt://hub:1883",
		" MQTTS://hub/ ":                 "mqtts://hub:8883",
		"mqtt://a:1, b ,[::1]:02":        "mqtt://a:1,b:1883,[::1]:2",
		"ws://ann:hunter2@a/m?k=hunter2": "ws://a:80/m",
		"wss://ann:hun@ter,2@a,b/x%20y":  "wss://a:443,b:443/x%20y",
		"mqtt://[fe80::1%25eth0]":        "mqtt://[fe80::1%25eth0]:1883",

		"": "give a URL", "hub:1883": "give a URL", "http://hub": "give a URL", "mqtt://": "give a URL", "mqtt://a,": "give a URL",
		"mqtt://a,mqtt://b": "several addresses", "mqtt://::1": "give a URL", "mqtt://ann:hunter2": "give a URL",
		"mqtt://a:0": "a port is", "mqtt://a:65536": "a port is", "mqtt://a/topic": "take a path", "ws://a/#": "take a path",
		"ws://ann:12/hunter2@a": "goes in password", "mqtt://ann:hunter#2@a": "goes in password",
		"mqtt://%00:hunter2@a":                     "user is up to",
		"mqtt://" + strings.Repeat("a,", 16) + "a": "at most 16",
	} {
		remote, err := ParseRemote(text)
		if err == nil && remote.String() != want || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") || remote.String() != "") {
			t.Errorf("%q: got %q, %v; want %q", text, remote, err, want)
		}
	}
	remote, _ := ParseRemote("wss://zo%C3%AB:a%2Fb@one,two/mqtt?key=1")
	if remote.Login != (Login{User: "zoë", Password: "a/b"}) || remote.Path != "/mqtt?key=1" || !slices.Equal(remote.Addresses, []string{"one:443", "two:443"}) {
		t.Errorf("got %#v", remote)
	}
}

func TestAPrefixGoesBehindShareAndTag(t *testing.T) {
	for filter, want := range map[string][2]string{
		"a/#": {"p/a/#", "p/a/#"}, "": {"p/", "p/"}, "$share/g/#": {"$share/g/p/#", "p/#"}, "$share/g/$tag/site/a": {"$share/g/$tag/site/p/a", "p/a"},
	} {
		if whole, pattern := (&Topic{Filter: filter}).Under("p/"); [2]string{whole, pattern} != want {
			t.Errorf("%q: got %q and %q", filter, whole, pattern)
		}
	}
}

func TestADefaultBackoffGivesWayToTheOneThatIsSet(t *testing.T) {
	for fields, want := range map[string][2]time.Duration{
		``: {DefaultMinBackoff, DefaultMaxBackoff}, `"min-backoff":"1m"`: {time.Minute, time.Minute}, `"max-backoff":"1ms"`: {time.Millisecond, time.Millisecond},
	} {
		b, _, err := with(t, fields)
		if first, most := b.Backoff(); err != nil || [2]time.Duration{first, most} != want {
			t.Errorf("%s: got %v to %v, %v", fields, first, most, err)
		}
	}
}

func TestACloneSharesNothing(t *testing.T) {
	all := []Bridge{{Topics: []Topic{{Filter: "a", QoS: new(1)}}}}
	copies := CloneAll(all)
	all[0].Topics[0].Filter, *all[0].Topics[0].QoS = "b", 2
	if want := []Topic{{Filter: "a", QoS: new(1)}}; !reflect.DeepEqual(copies[0].Topics, want) {
		t.Errorf("got %+v", copies[0].Topics)
	}
}
