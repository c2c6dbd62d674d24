package config

import (
	"reflect"
	"strings"
	"testing"
)

func TestParseListener(t *testing.T) {
	for text, want := range map[string]struct {
		Listener
		secure, loopback bool
	}{
		"mqtt://127.0.0.1":          {Listener{"mqtt", "127.0.0.1:1883", "", false, nil}, false, true},
		"MQTT://LocalHost:0/":       {Listener{"mqtt", "LocalHost:0", "", false, nil}, false, true},
		"mqtt://127.8.0.1:65535":    {Listener{"mqtt", "127.8.0.1:65535", "", false, nil}, false, true},
		"mqtt://:1884":              {Listener{"mqtt", ":1884", "", false, nil}, false, false},
		"mqtt://0.0.0.0":            {Listener{"mqtt", "0.0.0.0:1883", "", false, nil}, false, false},
		"mqtt://[::]":               {Listener{"mqtt", "[::]:1883", "", false, nil}, false, false},
		"mqtt://localhost.example":  {Listener{"mqtt", "localhost.example:1883", "", false, nil}, false, false},
		"mqtts://[::1]":             {Listener{"mqtts", "[::1]:8883", "", false, nil}, true, true},
		"ws://localhost":            {Listener{"ws", "localhost:80", "", false, nil}, false, true},
		"wss://broker.example/mqtt": {Listener{"wss", "broker.example:443", "/mqtt", false, nil}, true, false},
		"unix:///run/a b@100%.sock": {Listener{"unix", "/run/a b@100%.sock", "", false, nil}, false, true},

		"mqtt://[::1]?proxy-protocol=true":   {Listener{"mqtt", "[::1]:1883", "", true, nil}, false, false},
		"ws://[::1]/a?proxy-protocol=false":  {Listener{"ws", "[::1]:80", "/a", false, nil}, false, true},
		"unix:///a.sock?proxy-protocol=true": {Listener{"unix", "/a.sock", "", true, nil}, false, false},
		"unix://run/mqtt.sock":               {Listener{"unix", "run/mqtt.sock", "", false, nil}, false, true},
	} {
		got, err := ParseListener(text)
		if err != nil || !reflect.DeepEqual(got, want.Listener) || got.Secure() != want.secure || got.Loopback() != want.loopback {
			t.Errorf("%s: got %+v, secure %t, loopback %t, %v; want %+v", text, got, got.Secure(), got.Loopback(), err, want)
		}
	}
}

func TestParseListenerRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "is not a URL",
		"1883":                   "is not a URL",
		"localhost:1883":         "is not a URL",
		"http://localhost":       "scheme is not one of",
		"mqtt://":                "no host or port",
		"mqtt://localhost:65536": "from 0 to 65535",
		"mqtt://localhost:port":  "invalid port",
		"mqtt://::1":             "in brackets",
		"mqtt://localhost/a":     "only ws and wss take a path",
		"ws://localhost/a?b":     `unknown option "b"`,
		"ws://localhost/a#b":     "no # part",
		"ws://a?proxy-protocol":  "needs = and a value",
		"ws://a?proxy=true":      `did you mean "proxy-protocol"`,
		"ws://a/b,ws://c":        "each listener separately",
		"unix://":                "no socket path",
	} {
		_, err := ParseListener(text)
		wantError(t, err, want)
	}
}

func TestListenerErrorsHideAPassword(t *testing.T) {
	for _, text := range []string{"mqtt://me:secret@localhost", "mqtt://me:secret?@localhost", "mqtt://localhost?password=secret"} {
		if _, err := ParseListener(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	}
}
