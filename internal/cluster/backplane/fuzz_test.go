package backplane

import (
	"net/url"
	"reflect"
	"strings"
	"testing"
)

// FuzzURL holds a redacted URL to lose its passwords and nothing else, and any
// password to come through percent-encoding.
func FuzzURL(f *testing.F) {
	f.Add("redis://user:p@ss@[::1]/3")
	f.Add("rediss+sentinel://:a%2Fb@a,b:1/name/2?ca=c&cert=d&key=e&sentinel_username=f&sentinel_password=g")
	f.Add("redis+cluster://a:1,b")
	f.Fuzz(func(t *testing.T, text string) {
		escaped := strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
		l, err := parseURL("redis+sentinel://:" + escaped + "@a/name?sentinel_password=x" + escaped)
		if err != nil || l.password != text || l.sentinelPassword != "x"+text {
			t.Fatalf("the password %q gives %+v, %v", text, l, err)
		}

		want, err := parseURL(text)
		if err != nil {
			if _, rest, _ := strings.Cut(Redact(text), "://"); rest != "" && rest != mask {
				t.Fatalf("%q is shown as %q", text, Redact(text))
			}
			return
		}
		if strings.Contains(text, "@") {
			want.password = mask
		}
		if want.sentinelPassword != "" {
			want.sentinelPassword = mask
		}
		if got, err := parseURL(Redact(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q is shown as %q: %v", text, Redact(text), err)
		}
	})
}
