package soap

import (
	"strings"
	"testing"
)

func subscribeTo(dialect Dialect, expression string) string {
	return wrap(V12, "", `<n:Subscribe><n:ConsumerReference><a:Address>http://a/</a:Address></n:ConsumerReference>
		<n:Filter><n:TopicExpression Dialect="`+string(dialect)+`">`+expression+`</n:TopicExpression></n:Filter></n:Subscribe>`)
}

func TestTopicExpressions(t *testing.T) {
	for _, c := range []struct {
		dialect          Dialect
		expression, want string
	}{
		{Simple, " t:a\n", "a"},
		{Simple, "a/b", "InvalidTopicExpressionFault"},
		{Simple, "u:a", "InvalidTopicExpressionFault"},
		{Concrete, "t:a/h:b/1", "a/b/1"},
		{Concrete, "_x0024_SYS/_x_/a_x0020_b", "$SYS//a b"},
		{Concrete, "a/*", "InvalidTopicExpressionFault"},
		{Concrete, "a/#", "InvalidTopicExpressionFault"},
		{Concrete, "a/_x002B_", "InvalidTopicExpressionFault"},
		{Concrete, "a|b", "InvalidTopicExpressionFault"},
		{Concrete, "a//b", "InvalidTopicExpressionFault"},
		{Full, "t:a/*/c | t:*", "a/+/c,+"},
		{Full, "t:a//.", "a/#"},
		{Full, "t:a//*", "a/+/#"},
		{Full, "t:a/.", "a"},
		{Full, "t://*", "#"},
		{Full, "//.", "#"},
		{Full, "t:a//b", "TopicNotSupportedFault"},
		{Full, "t://b", "TopicNotSupportedFault"},
		{Full, "a|", "InvalidTopicExpressionFault"},
		{Full, "/a", "InvalidTopicExpressionFault"},
		{Full, "a*", "InvalidTopicExpressionFault"},
		{Full, strings.Repeat("a|", maxFilters) + "a", "InvalidTopicExpressionFault"},
		{MQTT, "\n $heir/successor/a%2Fb?on=any&amp;grace=1s\n\n $tag/k/a b|c/#\n", "$heir/successor/a%2Fb?on=any&grace=1s,$tag/k/a b|c/#"},
		{MQTT, " ", "InvalidTopicExpressionFault"},
		{"urn:xpath", "a", "TopicExpressionDialectUnknownFault"},
	} {
		e, fault := Read([]byte(subscribeTo(c.dialect, c.expression)), "", testLimits)
		if fault != nil {
			if reply := string(e.Reply(fault).Bytes()); !strings.Contains(reply, "<wsnt:"+c.want+" ") {
				t.Errorf("%s: want %s, got %s", c.expression, c.want, reply)
			}
		} else if got := strings.Join(e.Body.(*Subscribe).Expression.Filters(), ","); got != c.want {
			t.Errorf("%s: got %s, want %s", c.expression, got, c.want)
		}
	}
}

func TestTopicsAreNamedAsTheSubscriberNamedThem(t *testing.T) {
	x := mustRead(t, subscribeTo(Full, "t:a//.|max_x/*")).Body.(*Subscribe).Expression
	for name, want := range map[string]string{
		"a/1/b c": `xmlns:tns="urn:topics">tns:a/_x0031_/b_x0020_c<`,
		"max_x/":  `Full">max_x/_x_<`,
	} {
		if got := (&Envelope{Body: &Delivery{Expression: x, Topic: name}}).Bytes(); !strings.Contains(string(got), want) {
			t.Errorf("want %s in %s", want, got)
		}
	}
}
