package allowlist

import (
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	list, err := Web.Parse([]string{"https://Hooks.example/in/", "http://plain.example:8080", "http://[::1]/a/b"})
	if err != nil {
		t.Fatal(err)
	}
	const unlisted, climbing = "allow-list", `".." segment`
	for text, refusal := range map[string]string{
		"https://hooks.example/in":              "",
		"HTTPS://HOOKS.example:443/in/a?key=..": "",
		"https://hooks.example/%69n/a..b/":      "",
		"http://plain.example:8080":             "",
		"http://plain.example:8080/any/path":    "",
		"http://[::1]:80/a/b/c":                 "",

		"https://hooks.example":                   unlisted,
		"https://hooks.example/inner":             unlisted,
		"https://hooks.example/IN":                unlisted,
		"https://hooks.example/in%2Fa":            unlisted,
		"https://hooks.example//in":               unlisted,
		"https://hooks.example?/in":               unlisted,
		"http://hooks.example:443/in":             unlisted,
		"https://hooks.example:444/in":            unlisted,
		"https://hooks.example.other.example/in":  unlisted,
		"https://other-hooks.example/in":          unlisted,
		"http://plain.example:808":                unlisted,
		"http://plain.example":                    unlisted,
		"http://[::1]/a":                          unlisted,
		"https://hooks.example@other.example/in":  "user name",
		"https://me:s3cret@hooks.example/in":      "user name",
		"https://other.example#@hooks.example/in": "no #",
		"https://hooks.example/in?a=b c":          "no space",
		"https://hooks.example/in/../s3cret":      climbing,
		"https://hooks.example/in/./a":            climbing,
		"https://hooks.example/in/%2e%2E/a":       climbing,
		"https://hooks.example/in/..%2fa":         climbing,
		"https://hooks.example/in/%252e%252E/a":   climbing,
		"https://hooks.example/in/..;x/a":         climbing,
		"https://hooks.example/in/..%20/a":        climbing,
		`https://hooks.example/in/..\a`:           climbing,
		"https://hooks.example/in/a%0d%0a":        climbing,
		"https://hoo\u212as.example/in":           "ASCII",
		"http://plain.example:73616":              "port",
		"https://hooks.example/in\r\nA: b":        "not a URL",
		"https:hooks.example/in":                  "not a URL",
		"file:///in":                              "not a URL",
		"":                                        "not a URL",
	} {
		_, _, err := list.Check(text)
		if (err == nil) != (refusal == "") || err != nil && (!strings.Contains(err.Error(), refusal) || strings.Contains(err.Error(), "s3cret")) {
			t.Errorf("%q: got %v; want %q", text, err, refusal)
		}
		if _, _, err := (List{}).Check(text); err == nil {
			t.Errorf("the empty list allows %q", text)
		}
	}
}

func TestAnEntryThatWouldMisleadIsRefused(t *testing.T) {
	for _, entry := range []string{"*", "example.com", "https://*.example.com", "https://example.com/*", "https://example.com/?a=b", "https://me@example.com"} {
		if _, err := Web.Parse([]string{entry}); err == nil {
			t.Errorf("%q was accepted", entry)
		}
	}
}

func TestConnectors(t *testing.T) {
	list, err := Connectors.Parse([]string{"mqtts://Hub.example/", "mqtt://10.0.0.1:1884", "wss://hub.example/mqtt"})
	if err != nil {
		t.Fatal(err)
	}
	const unlisted = "the setting connector-allow-urls"
	for text, refusal := range map[string]string{
		"mqtts://hub.example:8883": "", "mqtt://10.0.0.1:1884": "", "wss://hub.example:443/mqtt/a": "",
		"mqtt://hub.example:8883": unlisted, "mqtt://10.0.0.1:1883": unlisted, "wss://hub.example:443": unlisted, "ws://hub.example:443/mqtt": unlisted,
		"wss://hub.example/mqtt/../a": `".." segment`, "https://hub.example/mqtt": "not a URL",
	} {
		if _, _, err := list.Check(text); (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%q: got %v; want %q", text, err, refusal)
		}
	}
	for _, entry := range []string{"mqtt://a,b", "mqtt://a:1,b:2", "mqtt://a/topic", "mqtt://*", "https://a", "a:1883"} {
		if _, err := Connectors.Parse([]string{entry}); err == nil {
			t.Errorf("%q was accepted", entry)
		}
	}
	if _, err := Web.Parse([]string{"mqtt://a"}); err == nil {
		t.Error("web-allow-urls takes a broker")
	}
}
