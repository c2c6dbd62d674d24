package workload

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// parse reads events such as "p.1 sent t 3 2": client p's connection 1 sent message
// 3 of topic t at QoS 2. "connects" is dialed and accepted; "publishes" is sent and acknowledged.
// A client such as "tag:a" is a member of the team with that bond. "dup" or "marked" may follow the QoS.
func parse(t *testing.T, script string) (history History) {
	t.Helper()
	shorthands := map[string][]Kind{"connects": {Dialed, Accepted}, "publishes": {Sent, Acknowledged}, "gains": {Moving, Moved}}
	for line := range strings.SplitSeq(script, ";") {
		words := append(strings.Fields(line), "", "0", "0", "")
		client, serial, _ := strings.Cut(words[0], ".")
		var team Team
		if bond, member, found := strings.Cut(client, ":"); found {
			team, client = Team{Name: "team", Bond: Bond(bond)}, member
		}
		number := func(text string) int {
			value, _ := strconv.Atoi(text)
			return value
		}
		kinds := shorthands[words[1]]
		if kinds == nil {
			kinds = []Kind{Kind(words[1])}
		}
		for _, kind := range kinds {
			history = append(history, Event{
				Kind: kind, Visit: Visit{Client: client, Serial: int64(number(serial)), Team: team},
				Message: Message{words[2], uint32(number(words[3]))}, QoS: byte(number(words[4])),
				Dup: words[5] == "dup", Marked: words[5] == "marked",
			})
		}
	}
	return history
}

func summarize(violations []Violation) (lines []string) {
	for _, v := range violations {
		lines = append(lines, fmt.Sprintf("%s %s %s x%d", v.Breach, v.Client, v.Message, v.Cases))
	}
	return lines
}

func TestCheck(t *testing.T) {
	const three = "s subscribed t; p publishes t 1; p publishes t 2; p publishes t 3;"
	judge(t, map[string]verdicts{
		"all in order":         {three + "s delivered t 1; s delivered t 2; s delivered t 3", nil},
		"lost in the middle":   {three + "s delivered t 1; s delivered t 3", []string{"lost s t#2 x1"}},
		"lost at the end":      {three + "s delivered t 1", []string{"lost s t#2 x2"}},
		"lost for one of two":  {"r subscribed t; s subscribed t; p publishes t 1; r delivered t 1", []string{"lost s t#1 x1"}},
		"acknowledged twice":   {"s subscribed t; p publishes t 1; p publishes t 1", []string{"lost s t#1 x1"}},
		"never acknowledged":   {"s subscribed t; p sent t 1; p publishes t 2; s delivered t 2", nil},
		"sent before SUBACK":   {"p sent t 1; s subscribed t; p acknowledged t 1", nil},
		"for another topic":    {"s subscribed t; p publishes u 1", nil},
		"reordered":            {three + "s delivered t 3; s delivered t 1; s delivered t 2", []string{"reordered s t#1 x2"}},
		"two publishers":       {"s subscribed t; s subscribed u; p publishes t 1; q publishes u 2; s delivered u 2; s delivered t 1", nil},
		"abandoned comes late": {"s subscribed t; p sent t 1; p publishes t 2; s delivered t 2; s delivered t 1", nil},
		"reordered before its acknowledgement": {
			"s subscribed t; p sent t 1; p sent t 2; s delivered t 2; s delivered t 1; p acknowledged t 1; p acknowledged t 2",
			[]string{"reordered s t#1 x1"},
		},
		"repeated at QoS 1":       {three + "s delivered t 1 1; s delivered t 2 1; s delivered t 1 1; s delivered t 3 1", nil},
		"repeated at QoS 2":       {"s subscribed t; p publishes t 1; s.1 delivered t 1 2; s.2 delivered t 1 2", []string{"doubled s t#1 x1"}},
		"abandoned and doubled":   {"s subscribed t; p sent t 1; s delivered t 1 2; s delivered t 1 2", []string{"doubled s t#1 x1"}},
		"delivered before sent":   {"s delivered t 1; p sent t 1", []string{"invented s t#1 x1"}},
		"deposed acknowledges":    {"p.1 connects; p.2 connects; p.1 publishes t 1", []string{"two owners p t#1 x1"}},
		"deposed twice over":      {"p.1 connects; p.2 connects; p.3 connects; p.1 publishes t 1; p.2 publishes t 2", []string{"two owners p t#1 x2"}},
		"deposed delivers":        {"s.1 connects; s.2 connects; p.3 sent t 1; s.1 delivered t 1", []string{"two owners s t#1 x1"}},
		"deposed takes a repeat":  {"p.1 connects; p.2 connects; p.2 publishes t 1; p.1 publishes t 1", []string{"two owners p t#1 x1"}},
		"answer was on its way":   {"p.1 connects; p.1 sent t 1; p.2 connects; p.2 sent t 1; p.1 acknowledged t 1", nil},
		"delivery was on its way": {"s.1 connects; p.3 sent t 1; s.2 connects; p.3 sent t 1; s.1 delivered t 1", nil},
		"newcomer not accepted":   {"p.1 connects; p.2 dialed; p.1 publishes t 1", nil},
		"connects overlap":        {"p.1 dialed; p.2 dialed; p.1 accepted; p.2 accepted; p.1 publishes t 1", nil},
		"another client":          {"p.1 connects; q.2 connects; p.1 publishes t 1", nil},
	})
}

func TestCheckSuccessors(t *testing.T) {
	const two = "succession:a subscribed t; p publishes t 1 2; p publishes t 2 2;"
	const had = two + "succession:a delivered t 1 1; succession:a delivered t 2 2;"
	judge(t, map[string]verdicts{
		"side by side":             {two + "succession:b delivered t 2; succession:a delivered t 1", nil},
		"lost between them":        {two + "succession:b delivered t 2", []string{"lost team t#1 x1"}},
		"reordered":                {two + "succession:b delivered t 2; succession:b delivered t 1", []string{"reordered b t#1 x1"}},
		"overtaken by a repeat":    {two + "succession:b delivered t 2 2 marked; succession:b delivered t 1", []string{"reordered b t#1 x1"}},
		"given back late":          {two + "succession:a delivered t 2; succession:a delivered t 1 2 marked", nil},
		"repeated with the mark":   {had + "succession:b delivered t 2 2 marked", nil},
		"the repeat is read first": {two + "succession:b delivered t 1 2 marked; succession:a delivered t 1 2; succession:a delivered t 2", nil},
		"repeated without it":      {had + "succession:b delivered t 1 1", []string{"unmarked team t#1 x1"}},
		"resent at QoS 1":          {had + "succession:a delivered t 1 1 dup", nil},
		"resent under another id":  {had + "succession:a delivered t 2 2 dup", []string{"unmarked team t#2 x1"}},
		"published twice":          {"p sent t 1 1; p publishes t 1 1; succession:a delivered t 1 1; succession:b delivered t 1 1", nil},
		"published once at QoS 2":  {"p sent t 1 2; p publishes t 1 2; succession:a delivered t 1 2; succession:b delivered t 1 2", []string{"unmarked team t#1 x1"}},
	})
}

func TestCheckOrderAcrossTerms(t *testing.T) {
	for _, test := range []struct {
		scattered bool
		terms     [2]string
		want      int
	}{{false, [2]string{"7", "8"}, 1}, {true, [2]string{"7", "7"}, 1}, {true, [2]string{"7", "8"}, 0}} {
		history := parse(t, "succession:b subscribed t; p publishes t 1; p publishes t 2; succession:b delivered t 2; succession:b delivered t 1")
		for i, term := range test.terms {
			delivery := &history[len(history)-2+i]
			delivery.Visit.Team.Scattered, delivery.Term = test.scattered, term
		}
		if got := history.Check(); len(got) != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestCheckTags(t *testing.T) {
	const held = "tag:a subscribed t; tag:b subscribed t; tag:a gains;"
	judge(t, map[string]verdicts{
		"each gets its own":    {held + "p publishes t 1; tag:b gains; p publishes t 2; tag:b delivered t 2; tag:a delivered t 1", nil},
		"lost in a move":       {held + "tag:b moving; p publishes t 1; tag:b moved", []string{"lost team t#1 x1"}},
		"doubled in a move":    {held + "tag:b moving; p publishes t 1; tag:a delivered t 1 2; tag:b delivered t 1 2", []string{"doubled team t#1 x1"}},
		"by the old table":     {held + "tag:b gains; p publishes t 1; tag:a delivered t 1", []string{"misrouted a t#1 x1"}},
		"moved while queued":   {held + "p publishes t 1; tag:b gains; tag:b delivered t 1", []string{"misrouted b t#1 x1"}},
		"moved before the ack": {held + "p sent t 1; tag:b moving; p acknowledged t 1; tag:b delivered t 1", nil},
		"a move had no answer": {held + "tag:b moving; p publishes t 1; p publishes t 2; tag:a delivered t 1; tag:b delivered t 2", nil},
		"reordered":            {held + "p publishes t 1; p publishes t 2; tag:a delivered t 2; tag:a delivered t 1", []string{"reordered a t#1 x1"}},
		"a copy for each": {
			held + "p sent t 1 1; tag:b gains; p sent t 2 1; p publishes t 1 1; p acknowledged t 2 1; tag:b delivered t 2 1; tag:b delivered t 1 1", nil,
		},
	})
}

func TestCheckGroups(t *testing.T) {
	const two = "group:a subscribed t; group:b subscribed t; p publishes t 1; p publishes t 2;"
	judge(t, map[string]verdicts{
		"one each":          {two + "group:a delivered t 1; group:b delivered t 2", nil},
		"passed on":         {two + "group:b delivered t 2; group:b delivered t 1", nil},
		"lost":              {two + "group:b delivered t 2", []string{"lost team t#1 x1"}},
		"for both at QoS 1": {two + "group:a delivered t 1 1; group:b delivered t 1 1; group:b delivered t 2", nil},
		"for both at QoS 2": {two + "group:a delivered t 1 2; group:b delivered t 1 2; group:b delivered t 2", []string{"doubled team t#1 x1"}},
	})
}

// In a sequence a number may be sent, and acknowledged, before a lower one.
func TestCheckSequences(t *testing.T) {
	const crossed = "s subscribed t; p publishes t 2 2; p sent t 1 2; p publishes t 1 2;"
	judge(t, map[string]verdicts{
		"by number":  {crossed + "s delivered t 1 2; s delivered t 2 2", nil},
		"by arrival": {crossed + "s delivered t 2 2; s delivered t 1 2", []string{"reordered s t#1 x1"}},
		"each try":   {crossed + "s delivered t 1 2; s delivered t 1 2; s delivered t 2 2", []string{"doubled s t#1 x1"}},
		"held":       {crossed + "s delivered t 1 2", []string{"lost s t#2 x1"}},
	})
}

type verdicts struct {
	script string
	want   []string
}

func judge(t *testing.T, tests map[string]verdicts) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			history := parse(t, test.script)
			if got := summarize(history.Check()); !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
			early := slices.DeleteFunc(test.want, func(line string) bool { return strings.HasPrefix(line, string(Lost)) })
			if got := summarize(history.CheckSoFar()); !slices.Equal(got, early) {
				t.Errorf("so far: got %q, want %q", got, early)
			}
		})
	}
}

func TestAViolationShowsItsEvidence(t *testing.T) {
	history := parse(t, "p.1 connects; p.2 connects; q.3 connects; p.1 publishes t 1")
	violations := history.Check()
	if want := (History{history[3], history[6], history[7]}); len(violations) != 1 || !slices.Equal(violations[0].Evidence, want) {
		t.Errorf("got %v, want the evidence %v", violations, want)
	}
}
