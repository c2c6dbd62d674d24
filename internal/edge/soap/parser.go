package soap

import (
	"encoding/xml"
	"errors"
	"io"
	"strings"
)

// A parser builds a tree on the tokens of encoding/xml, which neither applies
// limits, nor checks prefixes, nor says where an element's source lies.
type parser struct {
	source  string
	decoder *xml.Decoder
	limits  Limits

	root       *element
	open       []openElement
	namespaces map[string][]string // each prefix's bindings, the innermost last
	scopeBytes int
	elements   int
	markup     int
}

type openElement struct {
	written  xml.Name
	start    int
	bindings []binding
	// kept is nil within an application's XML, which is only checked.
	kept *element
}

func parse(source string, limits Limits) (*element, *Fault) {
	p := parser{
		source: source, decoder: xml.NewDecoder(strings.NewReader(source)), limits: limits,
		namespaces: map[string][]string{"": {""}, "xml": {nsXML}},
	}
	// The text has been decoded already.
	p.decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	for {
		start := int(p.decoder.InputOffset())
		if fault := p.lookAhead(source[start:]); fault != nil {
			return nil, fault
		}
		token, err := p.decoder.RawToken()
		if errors.Is(err, io.EOF) {
			if p.root == nil || len(p.open) > 0 {
				return nil, p.refuse("the XML ends before the envelope does")
			}
			return p.root, nil
		}
		if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
			return nil, p.refuse("the XML is malformed: %s", shorten(syntax.Msg))
		} else if err != nil {
			return nil, p.refuse("%s", shorten(err.Error()))
		}
		if fault := p.take(token, start); fault != nil {
			return nil, fault
		}
	}
}

func (p *parser) refuse(format string, args ...any) *Fault {
	line, _ := p.decoder.InputPos()
	return Blame("line %d: "+format, append([]any{line}, args...)...)
}

// lookAhead refuses what the decoder would first read whole into memory.
func (p *parser) lookAhead(rest string) *Fault {
	switch {
	case len(rest) < 2 || rest[0] != '<' || rest[1] == '?' || strings.HasPrefix(rest, "<!-") || strings.HasPrefix(rest, "<!["):
		return nil
	case rest[1] == '!':
		return p.refuse("SOAP allows no document type declaration")
	}
	for range maxAttributes + 1 {
		next := strings.IndexAny(rest, `>"'`)
		if next < 0 || rest[next] == '>' {
			return nil
		}
		_, rest, _ = strings.Cut(rest[next+1:], rest[next:next+1])
		if rest != "" && !strings.ContainsAny(rest[:1], whiteSpace+"/>") {
			return p.refuse("the XML is malformed: no space follows an attribute")
		}
	}
	return p.refuse("an element is over the limit of %d attributes", maxAttributes)
}

func (p *parser) take(token xml.Token, start int) *Fault {
	if element, is := token.(xml.StartElement); is {
		p.markup += 1 + len(element.Attr)
	} else if taken := p.source[start:p.decoder.InputOffset()]; strings.HasPrefix(taken, "<!") || strings.HasPrefix(taken, "<?") {
		p.markup++
	}
	if p.markup > maxMarkup {
		return p.refuse("the envelope is over the limit of %d elements, attributes, comments and CDATA sections; send such XML as heir:Text", maxMarkup)
	}
	switch token := token.(type) {
	case xml.StartElement:
		return p.begin(token, start)
	case xml.EndElement:
		return p.end(token)
	case xml.CharData:
		if len(p.open) == 0 {
			if strings.Trim(string(token), whiteSpace) != "" {
				return p.refuse("there is text outside the envelope")
			}
		} else if e := p.open[len(p.open)-1].kept; e != nil {
			e.text = append(e.text, token...)
		}
	case xml.ProcInst:
		if token.Target != "xml" || p.root != nil {
			return p.refuse("SOAP allows no processing instruction, such as <?%s?>", shorten(token.Target))
		}
	}
	return nil
}

func (p *parser) begin(token xml.StartElement, start int) *Fault {
	switch {
	case len(p.open) == 0 && p.root != nil:
		return p.refuse("an element follows the envelope")
	case len(p.open) >= p.limits.Depth:
		return p.refuse("the XML is over the limit of %d elements within each other", p.limits.Depth)
	}
	opened := openElement{written: token.Name, start: start}
	attributes, fault := p.declare(&opened, token.Attr)
	if fault != nil {
		return fault
	}
	name, fault := p.resolve(token.Name)
	if fault != nil {
		return fault
	}

	var parent *element
	if len(p.open) > 0 {
		parent = p.open[len(p.open)-1].kept
	}
	if p.root == nil || parent != nil && !isContent(parent) {
		if limit := baseElements + elementsPerMessage*p.limits.Messages; p.elements == limit {
			return p.refuse("the envelope is over the limit of %d elements around its messages", limit)
		}
		p.elements++
		opened.kept = &element{
			name: name, attributes: attributes, bindings: opened.bindings, parent: parent,
			nameEnd: len("<") + len(written(token.Name)),
		}
		if parent == nil {
			p.root = opened.kept
		} else {
			parent.children = append(parent.children, opened.kept)
		}
	}
	p.open = append(p.open, opened)
	return nil
}

// isContent reports whether an element is the root of an application's XML.
func isContent(e *element) bool {
	return e.parent.is(nsNotification, "Message") && e.name.Space != nsHeir
}

// declare brings an element's declarations into force, and resolves its other attributes.
func (p *parser) declare(opened *openElement, all []xml.Attr) ([]xml.Attr, *Fault) {
	seen := make(map[xml.Name]bool, len(all))
	others := all[:0]
	for _, attribute := range all {
		b := binding{namespace: attribute.Value}
		switch {
		case attribute.Name.Space == "xmlns":
			b.prefix = attribute.Name.Local
		case attribute.Name != xml.Name{Local: "xmlns"}:
			others = append(others, attribute)
			continue
		}
		if seen[attribute.Name] || b.prefix != "" && b.namespace == "" || b.prefix == "xmlns" || (b.prefix == "xml") != (b.namespace == nsXML) {
			return nil, p.refuse("the declaration %s is repeated, empty or reserved", quote(written(attribute.Name)))
		}
		seen[attribute.Name] = true
		if p.scopeBytes += b.size(); p.scopeBytes > maxScopeBytes {
			return nil, p.refuse("the namespace declarations are over the limit of %d bytes", maxScopeBytes)
		}
		opened.bindings = append(opened.bindings, b)
		p.namespaces[b.prefix] = append(p.namespaces[b.prefix], b.namespace)
	}
	for i, attribute := range others {
		name, fault := p.resolve(attribute.Name)
		if fault != nil {
			return nil, fault
		}
		if attribute.Name.Space == "" {
			name.Space = "" // the default namespace is for elements
		}
		if seen[name] {
			return nil, p.refuse("the attribute %s is given twice", quote(written(attribute.Name)))
		}
		seen[name], others[i].Name = true, name
	}
	return others, nil
}

func (b binding) size() int { return len(` xmlns:=""`) + len(b.prefix) + len(b.namespace) }

func (p *parser) resolve(name xml.Name) (xml.Name, *Fault) {
	bound := p.namespaces[name.Space]
	if len(bound) == 0 || strings.Contains(name.Local, ":") {
		return name, p.refuse("the prefix of %s is not declared", quote(written(name)))
	}
	return xml.Name{Space: bound[len(bound)-1], Local: name.Local}, nil
}

func (p *parser) end(token xml.EndElement) *Fault {
	if len(p.open) == 0 {
		return p.refuse("the XML is malformed: </%s> ends nothing", shorten(written(token.Name)))
	}
	last := p.open[len(p.open)-1]
	if last.written != token.Name {
		return p.refuse("the XML is malformed: <%s> is ended by </%s>", shorten(written(last.written)), shorten(written(token.Name)))
	}
	p.open = p.open[:len(p.open)-1]
	for _, b := range last.bindings {
		p.scopeBytes -= b.size()
		if bound := p.namespaces[b.prefix]; len(bound) > 1 {
			p.namespaces[b.prefix] = bound[:len(bound)-1]
		} else {
			delete(p.namespaces, b.prefix)
		}
	}
	if last.kept != nil {
		last.kept.source = p.source[last.start:p.decoder.InputOffset()]
	}
	return nil
}

func written(name xml.Name) string {
	if name.Space == "" {
		return name.Local
	}
	return name.Space + ":" + name.Local
}
