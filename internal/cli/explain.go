package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func explainCommand(r *remote) *cobra.Command {
	var from, to, user string
	var qos uint8
	command := r.command("explain TOPIC", "Tell who would get a message, and why others would not", func(ctx context.Context, c *call) error {
		if err := refuseEmptyFlags(c, "to"); err != nil {
			return err
		}
		question := api.Question{From: from, To: to, Topic: c.args[0], QoS: &qos}
		if c.command.Flags().Changed("user") {
			question.User = &user
		}
		explanation, err := c.broker.Explain(ctx, question)
		if err != nil {
			return err
		}
		return report(c.output, explanation, func() { printExplanation(c.output, question.Topic, explanation) })
	})
	r.clientFlag(command, &from, "from", "the `CLIENT` that would publish it, for its rights and tags")
	r.clientFlag(command, &to, "to", "tell only of this `CLIENT`, even if no filter of its matches")
	command.Flags().StringVar(&user, "user", "", "the publisher's `USER`, if not that of its session")
	command.Flags().Uint8Var(&qos, "qos", 1, "the message's `QOS`")
	return explained(command, "Nothing is published.", "heirmq explain sensors/hall/temperature --from sensor-1",
		"heirmq explain jobs/resize --to worker-3")
}

func printExplanation(out *output, topic string, explanation api.Explanation) {
	if explanation.Refused != "" {
		out.line("The broker would refuse the message: %s", explanation.Refused)
	} else if len(explanation.Subscribers) == 0 {
		out.line("No subscription matches %s.", quoted(topic))
	}
	if len(explanation.Subscribers) == 0 {
		return
	}
	t := newTable(out)
	t.add("CLIENT", "FILTER", "DELIVERED", "WHY")
	for _, decision := range explanation.Subscribers {
		t.add(shown(decision.Client), shown(decision.Filter), yesOrNo(decision.Delivered), decision.Reason)
	}
	t.end()
	if explanation.Omitted > 0 {
		out.note("Left out: %s.", counted(explanation.Omitted, "more subscription"))
	}
}
