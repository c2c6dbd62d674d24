package soap

import (
	"bytes"
	"encoding/xml"
	"time"
)

// A writer builds XML. Names are the package's own constants; all else is escaped.
type writer struct {
	bytes.Buffer
	version Version
	opened  []string
}

// open starts an element, with attributes as names and values in turn.
func (w *writer) open(name string, attributes ...string) {
	w.WriteByte('<')
	w.WriteString(name)
	for i := 0; i < len(attributes); i += 2 {
		w.attribute(attributes[i], attributes[i+1])
	}
	w.WriteByte('>')
	w.opened = append(w.opened, name)
}

// close always writes an end tag, since gSOAP cannot read <Body/>.
func (w *writer) close() {
	last := len(w.opened) - 1
	w.WriteString("</" + w.opened[last] + ">")
	w.opened = w.opened[:last]
}

func (w *writer) attribute(name, value string) {
	w.WriteString(" " + name + `="`)
	w.text(value)
	w.WriteByte('"')
}

func (w *writer) text(text string) { _ = xml.EscapeText(w, []byte(text)) }

func (w *writer) leaf(name, text string, attributes ...string) {
	w.open(name, attributes...)
	w.text(text)
	w.close()
}

// optional writes a leaf unless it would be empty.
func (w *writer) optional(name, text string) {
	if text != "" {
		w.leaf(name, text)
	}
}

func (w *writer) time(name string, t time.Time) {
	w.leaf(name, t.UTC().Format("2006-01-02T15:04:05.999Z"))
}

// qualified gives a name of the peer's as a QName, and the attributes that declare it.
func qualified(name xml.Name) (text string, attributes []string) {
	switch name.Space {
	case "":
		return name.Local, nil
	case nsXML:
		return "xml:" + name.Local, nil
	}
	return "q:" + name.Local, []string{"xmlns:q", name.Space}
}
