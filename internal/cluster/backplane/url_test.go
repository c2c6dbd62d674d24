package backplane

import (
	"reflect"
	"strings"
	"testing"
)

func TestParseURL(t *testing.T) {
	for text, want := range map[string]location{
		"redis://h":                   {mode: standalone, addresses: []string{"h:6379"}},
		"redis://[::1]/":              {mode: standalone, addresses: []string{"[::1]:6379"}},
		"redis://u:p%2F+@:x@h:1/2":    {mode: standalone, addresses: []string{"h:1"}, username: "u", password: "p/+@:x", database: 2},
		"rediss+cluster://:p@h:1,i:2": {mode: clustered, secure: true, addresses: []string{"h:1", "i:2"}, password: "p"},
		"rediss://h?ca=/a&cert=/b&key=/c": {
			mode: standalone, secure: true, addresses: []string{"h:6379"}, ca: "/a", cert: "/b", key: "/c",
		},
		"redis+sentinel://h,i:2/main/3?sentinel_username=u&sentinel_password=p%26": {
			mode: sentinel, addresses: []string{"h:26379", "i:2"}, primary: "main", database: 3,
			sentinelUsername: "u", sentinelPassword: "p&",
		},
	} {
		if got, err := parseURL(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
}

func TestBadURLIsExplainedWithoutItsPassword(t *testing.T) {
	for text, reason := range map[string]string{
		"":                                   "starts with redis://",
		"u:secret@h":                         "starts with redis://",
		"http://u:secret@h":                  "starts with redis://",
		"redis+standalone://h":               "starts with redis://",
		"redis://":                           "needs HOST",
		"redis://u:secret":                   "needs HOST",
		"redis://h:0":                        "needs HOST",
		"redis://h:65536":                    "needs HOST",
		"redis+cluster://h,":                 "needs HOST",
		"redis://secret@h":                   "USER:PASSWORD@",
		"redis://:secret%@h":                 "%25",
		"redis://u:1/secret@h":               "%2F",
		"redis://u:1?secret=@h":              "%3F",
		"redis://h,i":                        "several hosts",
		"redis://h/-1":                       "must be a number",
		"redis+cluster://h/1":                "only database 0",
		"redis+sentinel://h":                 "names its primary",
		"redis://h?password=secret":          `unknown option "password"`,
		"redis://h?ca=a":                     "starts with rediss",
		"rediss://h?cert=a":                  "both",
		"rediss://h?ca=a&ca=b":               "one percent-encoded value",
		"redis://h?sentinel_password=secret": "need a Sentinel URL",
		"redis+sentinel://h/m?sentinel_password=a&secret=b": "an unknown option",
	} {
		err := CheckURL(text)
		if err == nil || !strings.Contains(err.Error(), reason) || strings.Contains(err.Error()+Redact(text), "secret") {
			t.Errorf("%s: %v, redacted as %s", text, err, Redact(text))
		}
	}
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"redis://h:1/2":      "redis://h:1/2",
		"redis://u:p@:q@h":   "redis://u:xxxxx@h",
		"rediss://:p@h?ca=a": "rediss://:xxxxx@h?ca=a",
		"redis+sentinel://h,i/m?sentinel_password=p&sentinel_username=u": "redis+sentinel://h,i/m?sentinel_password=xxxxx&sentinel_username=u",
	} {
		if got := Redact(text); got != want {
			t.Errorf("%s became %s", text, got)
		}
	}
}
