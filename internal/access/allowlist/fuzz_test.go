package allowlist

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

// FuzzCheck holds an allowed URL to stay within its entry, for a server that
// decodes its path once and for one that does so twice.
func FuzzCheck(f *testing.F) {
	list, err := Web.Parse([]string{"https://example.com/hooks"})
	if err != nil {
		f.Fatal(err)
	}
	f.Add("https://EXAMPLE.com:443/hooks/a%2Fb;c?d=e")
	f.Add("https://example.com/hooks/%252e%252e/a")
	f.Add("https://example.com/h%6Foks/%2541/..a")
	f.Add("https://example.com@other/hooks")
	f.Fuzz(func(t *testing.T, text string) {
		target, address, err := list.Check(text)
		if err != nil {
			return
		}
		sent, err := url.Parse(target.String())
		if err != nil || address != "example.com:443" || sent.Scheme != "https" || sent.User != nil ||
			!strings.EqualFold(sent.Hostname(), "example.com") || sent.Port() != "" && strings.TrimLeft(sent.Port(), "0") != "443" {
			t.Fatalf("%q is called as %q at %s, %v", text, target, address, err)
		}
		twice, err := url.PathUnescape(sent.Path)
		if err != nil {
			twice = sent.Path
		}
		for _, decoded := range []string{sent.Path, twice} {
			if reached := path.Clean(strings.ReplaceAll(decoded, `\`, "/")); !strings.HasPrefix(reached+"/", "/hooks/") {
				t.Fatalf("%q reaches %q", text, reached)
			}
		}
	})
}
