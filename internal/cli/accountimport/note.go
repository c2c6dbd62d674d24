package accountimport

import "fmt"

// A Kind says how a rule or a line fares.
type Kind string

// The kinds, in the order in which they should be read.
const (
	// Open is of clients that may do more than an operator might think.
	Open Kind = "open"
	// Narrower is of something that Mosquitto allows, and the accounts do not.
	Narrower Kind = "narrower"
	// Changed is of a difference that opens no topic to an account.
	Changed Kind = "changed"
	// Doubtful is of a line that may not mean what its author thinks.
	Doubtful Kind = "doubtful"
)

// Kinds lists them in that order.
var Kinds = []Kind{Open, Narrower, Changed, Doubtful}

// Heading says for people what the notes of this kind have in common.
func (k Kind) Heading() string {
	switch k {
	case Open:
		return "Left open"
	case Narrower:
		return "Allows less than Mosquitto"
	case Changed:
		return "Differs, but opens no topic"
	}
	return "Doubtful"
}

// A Note tells of one difference. None holds a password or a hash.
type Note struct {
	Kind Kind `json:"kind"`
	// Place is a file with a line, or with the name of a role, group or client.
	Place string `json:"place"`
	// Topic is a filter for the topics that are affected, if the note is about some.
	Topic string `json:"topic,omitempty"`
	Text  string `json:"text"`
}

func (n Note) String() string {
	if n.Topic == "" {
		return n.Place + ": " + n.Text
	}
	return fmt.Sprintf("%s: %q: %s", n.Place, n.Topic, n.Text)
}

func (c *conversion) note(kind Kind, place, text string) { c.noteTopics(kind, place, "", text) }

// noteTopics adds a note once, however many accounts lead to it.
func (c *conversion) noteTopics(kind Kind, place string, topics filter, text string) {
	note := Note{Kind: kind, Place: place, Topic: topics.String(), Text: text}
	if c.spend(stepsPerRule) && !c.noted[note] {
		c.noted[note] = true
		c.Notes = append(c.Notes, note)
	}
}
