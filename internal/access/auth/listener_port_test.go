package auth

import "testing"

func TestAKeyOfAPortFindsOnlyAListenerThatIsCertain(t *testing.T) {
	p := new(Policy)
	for _, s := range []ListenerSettings{
		{URL: "mqtt://0.0.0.0:1883"}, {URL: "mqtt://[::]:1883"}, {URL: "wss://0.0.0.0:443/mqtt", Options: "a"},
		{URL: "mqtts://10.0.0.1:8883", Options: "a"}, {URL: "mqtts://10.0.0.2:8883", Options: "b"}, {URL: "mqtt://127.0.0.1:0"}, {URL: "unix:///run/mqtt"},
	} {
		s.Place, s.Port, s.Scheme = s.URL, s.URL, "any"
		p.listeners = append(p.listeners, listener{url: s.URL, key: s.key(), policy: p})
	}
	for port, want := range map[uint16]ListenerKey{1883: p.listeners[0].key, 443: p.listeners[2].key, 8883: 0, 9001: 0, 0: 0} {
		if key, found := p.Renew(KeyOfPort(port)); found != (want != 0) || found && key != want {
			t.Errorf("port %d: got %x, %t; want %x", port, key, found, want)
		}
	}
	p.listeners = p.listeners[:2]
	for key, want := range map[ListenerKey]bool{KeyOfPort(0): true, KeyOfPort(9001): false, UnknownListener: false} {
		if _, found := p.Renew(key); found != want {
			t.Errorf("%x: found is %t among listeners that have the same rights", key, found)
		}
	}
}
