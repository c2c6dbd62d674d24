package soap

import (
	"math"
	"strings"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A Dialect is a language of topic expressions.
type Dialect string

// The three dialects of WS-Topics, and one that holds MQTT's own topics and filters.
const (
	Simple   Dialect = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Simple"
	Concrete Dialect = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Concrete"
	Full     Dialect = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Full"
	MQTT     Dialect = nsHeir + ":mqtt"
)

// emptyLevel stands for an empty level of an MQTT topic, which is no XML name.
const emptyLevel = "_x_"

// maxExpressionBytes leaves room for the longest MQTT topic with each byte escaped.
const maxExpressionBytes = 512 << 10

// A Path is one alternative of a topic expression. MQTT has no namespaces, so that
// of the root topic only serves to name topics to a subscriber as it named them.
type Path struct {
	Filter    string `json:"filter"`
	Namespace string `json:"namespace,omitempty"`
}

// An Expression is a topic expression in MQTT's terms. Its JSON form is stored.
type Expression struct {
	Dialect Dialect `json:"dialect"`
	Paths   []Path  `json:"paths"`
}

// Filters lists the expression's MQTT filters.
func (x Expression) Filters() (filters []string) {
	for _, path := range x.Paths {
		filters = append(filters, path.Filter)
	}
	return filters
}

func readExpression(e *element) (Expression, *Fault) {
	x, text := Expression{Dialect: Dialect(e.attribute("", "Dialect"))}, e.value()
	separator := "|"
	switch x.Dialect {
	case "":
		x.Dialect = Concrete
	case Simple, Concrete, Full:
	case MQTT:
		separator = "\n"
	default:
		return x, NotificationFault(TopicExpressionDialectUnknown, "the dialect %s is none of %s, %s, %s and %s",
			quote(string(x.Dialect)), Simple, Concrete, Full, MQTT)
	}
	if text == "" || len(e.children) > 0 || len(text) > maxExpressionBytes {
		return x, NotificationFault(InvalidTopicExpression, "a topic expression is text of 1 to %d bytes", maxExpressionBytes)
	}
	namespaces := e.namespaces()
	for part := range strings.SplitSeq(text, separator) {
		part = strings.Trim(part, whiteSpace)
		switch {
		case len(x.Paths) == maxFilters:
			return x, NotificationFault(InvalidTopicExpression, "the topic expression is over the limit of %d filters", maxFilters)
		case len(x.Paths) > 0 && x.Dialect != Full && x.Dialect != MQTT:
			return x, NotificationFault(InvalidTopicExpression, "%s: only the Full dialect has |", quote(text))
		case x.Dialect != MQTT:
			path, fault := readPath(namespaces, x.Dialect, part)
			if fault != nil {
				return x, fault
			}
			x.Paths = append(x.Paths, path)
		case part != "":
			x.Paths = append(x.Paths, Path{Filter: unescape(part)})
		}
	}
	return x, nil
}

// readPath takes more than XML names as levels, since people write sensors/1.
func readPath(namespaces map[string]string, dialect Dialect, text string) (path Path, fault *Fault) {
	invalid := func(why string) (Path, *Fault) {
		return path, NotificationFault(InvalidTopicExpression, "%s: %s", quote(text), why)
	}
	if strings.Count(text, "/") > math.MaxUint16 {
		return invalid("it is longer than any MQTT topic")
	}
	steps := strings.Split(text, "/")
	for i, step := range steps {
		prefix, local, found := strings.Cut(step, ":")
		if !found {
			if prefix, local = "", step; i > 0 {
				continue
			}
		}
		namespace, declared := namespaces[prefix]
		if found && (!declared || prefix == "" || prefix == "xml") {
			return invalid("the prefix " + quote(prefix) + " is not declared")
		}
		if i == 0 {
			path.Namespace = namespace
		}
		steps[i] = local
	}
	if dialect == Simple && len(steps) > 1 {
		return invalid("the Simple dialect names only a root topic; use the Concrete one")
	}

	// An empty step is the middle of a //, and one more stands before a leading //.
	var levels, below []string
	if n := len(steps); dialect == Full && n >= 3 && steps[n-2] == "" && (steps[n-1] == "." || steps[n-1] == "*") {
		switch {
		case n == 3 && steps[0] == "":
			steps, below = nil, []string{"#"}
		case steps[n-1] == "*":
			steps, below = steps[:n-2], []string{"+", "#"}
		default:
			steps, below = steps[:n-2], []string{"#"}
		}
	}
	for i, step := range steps {
		level := unescape(step)
		switch {
		case step == "" && dialect == Full && i < len(steps)-1 && (i > 0 || steps[1] == ""):
			return path, NotificationFault(TopicNotSupported, "%s: MQTT's filters allow // only at the end, as //. or //*", quote(text))
		case step == "":
			return invalid("a level is empty; write " + emptyLevel + " for that")
		case (step == "*" || step == ".") && dialect != Full:
			return invalid("only the Full dialect has wildcards")
		case step == "*":
			levels = append(levels, "+")
		case step == "." && i > 0:
		case step == emptyLevel:
			levels = append(levels, "")
		case step == "." || strings.ContainsAny(step, "*:") || strings.ContainsFunc(step, isXMLSpace) || strings.ContainsAny(level, "/+#"):
			return invalid(quote(step) + " is not a topic's name; MQTT's own topics and filters need the dialect " + string(MQTT))
		default:
			levels = append(levels, level)
		}
	}
	path.Filter = strings.Join(append(levels, below...), "/")
	return path, nil
}

func isXMLSpace(r rune) bool { return strings.ContainsRune(whiteSpace, r) }

// readTopic reads an expression that must name one topic.
func readTopic(e *element) (string, *Fault) {
	x, fault := readExpression(e)
	if fault != nil {
		return "", fault
	}
	if len(x.Paths) != 1 || strings.ContainsAny(x.Paths[0].Filter, "+#") {
		return "", NotificationFault(MultipleTopicsSpecified, "%s: a message has one topic, with no wildcard", quote(e.value()))
	}
	return x.Paths[0].Filter, nil
}

// writeTopic names an MQTT topic in the subscriber's dialect and namespace.
func (x Expression) writeTopic(w *writer, name string) {
	if x.Dialect == MQTT {
		w.leaf("wsnt:Topic", escapeLine(name), "Dialect", string(MQTT))
		return
	}
	levels := strings.Split(name, "/")
	for i, level := range levels {
		switch level {
		case "":
			levels[i] = emptyLevel
		case emptyLevel:
			levels[i] = "_x005F_x_"
		default:
			levels[i] = escapeName(level)
		}
	}
	dialect := x.Dialect
	if dialect == Simple && len(levels) > 1 {
		dialect = Concrete // it inherited the message
	}
	text, attributes := strings.Join(levels, "/"), []string{"Dialect", string(dialect)}
	for _, path := range x.Paths {
		if topic.Match(path.Filter, name) {
			if path.Namespace != "" {
				text, attributes = "tns:"+text, append(attributes, "xmlns:tns", path.Namespace)
			}
			break
		}
	}
	w.leaf("wsnt:Topic", text, attributes...)
}
