package soap

import (
	"encoding/xml"
	"iter"
	"strings"
	"unicode/utf8"
)

const whiteSpace = " \t\r\n"

// An element is a node of a parsed document. Looking into a nil one finds nothing,
// so a path can be followed without a check at each step.
type element struct {
	name       xml.Name
	attributes []xml.Attr
	bindings   []binding // those that it declares itself
	parent     *element
	children   []*element
	text       []byte
	// source is the element as it was written; its name ends at nameEnd.
	source  string
	nameEnd int
}

// A binding gives a prefix its namespace. The default namespace has no prefix.
type binding struct{ prefix, namespace string }

func (e *element) is(namespace, local string) bool {
	return e != nil && e.name.Local == local && e.name.Space == namespace
}

func (e *element) all(namespace, local string) iter.Seq[*element] {
	return func(yield func(*element) bool) {
		for _, child := range e.elements() {
			if child.is(namespace, local) && !yield(child) {
				return
			}
		}
	}
}

func (e *element) elements() []*element {
	if e == nil {
		return nil
	}
	return e.children
}

func (e *element) child(namespace, local string) *element {
	for child := range e.all(namespace, local) {
		return child
	}
	return nil
}

// value is the element's text without the white space around it.
func (e *element) value() string {
	if e == nil {
		return ""
	}
	return strings.Trim(string(e.text), whiteSpace)
}

func (e *element) attribute(namespace, local string) string {
	if e == nil {
		return ""
	}
	for _, attribute := range e.attributes {
		if attribute.Name.Local == local && attribute.Name.Space == namespace {
			return strings.Trim(attribute.Value, whiteSpace)
		}
	}
	return ""
}

func (e *element) flag(namespace, local string) bool {
	value := e.attribute(namespace, local)
	return value == "1" || value == "true"
}

// scope lists the bindings in force at the element, the innermost first. Later
// ones for the same prefix are hidden.
func (e *element) scope() iter.Seq[binding] {
	return func(yield func(binding) bool) {
		for at := e; at != nil; at = at.parent {
			for _, b := range at.bindings {
				if !yield(b) {
					return
				}
			}
		}
	}
}

// namespaces gives those in force at the element, by prefix.
func (e *element) namespaces() map[string]string {
	inForce := map[string]string{}
	for b := range e.scope() {
		if _, hidden := inForce[b.prefix]; !hidden {
			inForce[b.prefix] = b.namespace
		}
	}
	return inForce
}

// qualifiedValue reads the element's text as a QName.
func (e *element) qualifiedValue() xml.Name {
	prefix, local, found := strings.Cut(e.value(), ":")
	if !found {
		prefix, local = "", prefix
	}
	return xml.Name{Space: e.namespaces()[prefix], Local: local}
}

// standalone returns the element as it was written, with the declarations that it
// needs from its ancestors, and any further attributes. Text and attribute values
// may hold QNames, so a prefix is needed wherever it stands before a colon.
func (e *element) standalone(attributes string) []byte {
	var inherited []binding
	needed := map[string]bool{}
	for _, own := range e.bindings {
		needed[own.prefix] = false
	}
	for b := range e.parent.scope() {
		if _, hidden := needed[b.prefix]; !hidden {
			inherited, needed[b.prefix] = append(inherited, b), b.prefix == ""
		}
	}
	for before := range strings.SplitAfterSeq(e.source, ":") {
		before, colon := strings.CutSuffix(before, ":")
		if !colon {
			break
		}
		start := len(before)
		for start > 0 {
			r, size := utf8.DecodeLastRuneInString(before[:start])
			if !isNamePart(r) {
				break
			}
			start -= size
		}
		prefix := strings.TrimLeftFunc(before[start:], func(r rune) bool { return !isNameStart(r) })
		if _, declared := needed[prefix]; declared {
			needed[prefix] = true
		}
	}

	var w writer
	w.WriteString(e.source[:e.nameEnd])
	for _, b := range inherited {
		if needed[b.prefix] && b.namespace != "" {
			w.attribute(strings.TrimSuffix("xmlns:"+b.prefix, ":"), b.namespace)
		}
	}
	w.WriteString(attributes)
	w.WriteString(e.source[e.nameEnd:])
	return w.Bytes()
}
