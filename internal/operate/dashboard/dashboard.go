// Package dashboard holds the operators' web pages. They are served as they are
// written, and know the broker only through its HTTP API.
package dashboard

import (
	"embed"
	"net/http"
	"path"
	"strings"
)

//go:embed static
var files embed.FS

// policy allows only the dashboard's own files and requests, and takes from its
// scripts every way of turning text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes does not ask the system, whose table may call a script plain text.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// A File is the page, or something that it loads. None holds anything secret.
type File struct {
	ContentType string
	Body        []byte
}

// Find returns the file at a URL's path: the page at /, and the rest under /static/.
func Find(urlPath string) (_ File, found bool) {
	name := strings.TrimPrefix(urlPath, "/")
	if name == "" {
		name = "static/index.html"
	}
	body, err := files.ReadFile(name)
	return File{ContentType: contentTypes[path.Ext(name)], Body: body}, err == nil
}

// Guard sets the headers with which a File must be sent.
func Guard(header http.Header) {
	header.Set("Content-Security-Policy", policy)
	header.Set("Referrer-Policy", "no-referrer")
}
