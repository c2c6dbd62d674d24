package account

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// An Access is what a rule is about.
type Access string

// The kinds of access.
const (
	Read      Access = "read"
	Write     Access = "write"
	ReadWrite Access = "readwrite"
)

// A Rule has either Allow or Deny. In its Topic, which is a filter, %u stands for the user
// and %c for the client id.
type Rule struct {
	Allow Access `json:"allow,omitempty"`
	Deny  Access `json:"deny,omitempty"`
	Topic string `json:"topic"`
}

// A Role is a list of rules, whose order does not matter. A denial wins over every grant, those of
// an account's other roles too.
type Role struct {
	Rules []Rule `json:"rules"`
}

// Check says what is wrong with a role.
func (r *Role) Check() error {
	if len(r.Rules) > MaxRules {
		return fmt.Errorf("%d rules are over the limit of %d for a role", len(r.Rules), MaxRules)
	}
	for i, rule := range r.Rules {
		if err := rule.Check(); err != nil {
			return fmt.Errorf("rule %d: %w", i+1, err)
		}
	}
	return nil
}

// Check says what is wrong with a rule.
func (r Rule) Check() error {
	switch access := cmp.Or(r.Allow, r.Deny); {
	case (r.Allow == "") == (r.Deny == ""):
		return errors.New("a rule has either allow or deny")
	case access != Read && access != Write && access != ReadWrite:
		return fmt.Errorf("the access is read, write or readwrite, not %.80q", access)
	case len(r.Topic) > MaxNameBytes:
		return fmt.Errorf("the topic is over the limit of %d bytes", MaxNameBytes)
	case strings.TrimFunc(r.Topic, invisible) != r.Topic: // as a denial, it would miss what was meant
		return fmt.Errorf("the topic %.80q begins or ends with a space or an invisible character", r.Topic)
	}
	if err := topic.CheckFilter(r.Topic, math.MaxInt); err != nil {
		return fmt.Errorf("the topic %.80q: %w", r.Topic, err)
	}
	return nil
}
