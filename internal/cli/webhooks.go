package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/textfile"
)

func webhooksCommand(r *remote) *cobra.Command {
	return newListingGroup("webhooks", "POST messages to a URL, in order, until it takes them",
		r.command("list", "List the webhooks, and how their calls are going", listWebhooks),
		r.command("show ID", "Show a webhook, and its last failure", showWebhook),
		setWebhookCommand(r),
		r.command("rm ID", "Discard a webhook, and the messages that wait for it", removeWebhook),
	)
}

func setWebhookCommand(r *remote) *cobra.Command {
	var secretFile, authorizationFile string
	command := r.command("set ID URL FILTER...", "Make a webhook, or change one and keep its queue", func(ctx context.Context, c *call) (err error) {
		if err := refuseEmptyFlags(c, "secret-file", "authorization-file"); err != nil {
			return err
		}
		settings := api.WebhookSettings{URL: c.args[1], Filters: c.args[2:]}
		if settings.Secret, err = readSecret("--secret-file", secretFile); err != nil {
			return err
		}
		if settings.Authorization, err = readSecret("--authorization-file", authorizationFile); err != nil {
			return err
		}
		hook, err := c.broker.SetWebhook(ctx, c.args[0], settings)
		if err != nil {
			return err
		}
		return report(c.output, hook, func() {
			c.line("Set webhook %s, whose client id is %s.", shown(hook.ID), shown(hook.Client))
			if hook.Secret != "" {
				c.line("Its secret, which is shown only now: %s", shown(hook.Secret))
			}
		})
	})
	flags := command.Flags()
	flags.StringVar(&secretFile, "secret-file", "", "`FILE` with the key of the signature (default the key that it has, or a random one)")
	flags.StringVar(&authorizationFile, "authorization-file", "", "`FILE` with the value of an Authorization header, such as Bearer TOKEN")
	return explained(command, "The URL must be covered by the broker's web-allow-urls.", "heirmq webhooks set orders https://shop.example.com/hooks/orders 'orders/#'")
}

// readSecret returns nothing if no file is named.
func readSecret(flag, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	secret, err := textfile.ReadLine(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	return secret, nil
}

func listWebhooks(ctx context.Context, c *call) error {
	return listing[api.Webhook]{
		header: []string{"ID", "STATE", "QUEUED", "NODE", "FILTERS", "URL"},
		row: func(hook api.Webhook) []string {
			return []string{shown(hook.ID), shown(string(hook.State)), number(hook.Queued), shown(hook.Node), shownList(hook.Filters), shown(hook.URL)}
		},
		empty: "No webhooks.",
	}.print(c.output, c.broker.Webhooks(ctx))
}

func showWebhook(ctx context.Context, c *call) error {
	hook, err := c.broker.Webhook(ctx, c.args[0])
	if err != nil {
		return err
	}
	return report(c.output, hook, func() {
		t := newTable(c.output)
		t.add("Webhook", shown(hook.ID))
		t.add("Client", shown(hook.Client))
		t.add("URL", shown(hook.URL))
		t.add("Filters", shownList(hook.Filters))
		t.add("Authorization", yesOrNo(hook.HasAuthorization))
		t.add("Node", shown(hook.Node))
		t.add("State", shown(string(hook.State)))
		t.add("Queued", counted(hook.Queued, "message"))
		if failure := hook.LastFailure; failure != nil {
			t.add("Last failure", moment(failure.Time)+": "+plainLine(failure.Cause))
		}
		if !hook.RetryAt.IsZero() {
			t.add("Next call", moment(hook.RetryAt)+", after the pause that its server has asked for")
		}
		t.end()
	})
}

func removeWebhook(ctx context.Context, c *call) error {
	if err := c.broker.RemoveWebhook(ctx, c.args[0]); err != nil {
		return err
	}
	return c.done("Removed webhook %s.", shown(c.args[0]))
}
