package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
)

func tagsCommand(r *remote) *cobra.Command {
	return newListingGroup("tags", "Edit the table that splits publishers among workers",
		listTagsCommand(r),
		r.command("get CLIENT", "Show a client's tags", getTags),
		setTagsCommand(r),
		explained(r.command("rm CLIENT [KEY[=VALUES]...]", "Remove some of a client's values or keys, or all its tags", removeTags), "",
			"heirmq tags rm w1 region=north", "heirmq tags rm w1 region", "heirmq tags rm w1"),
		moveTagsCommand(r),
		balanceCommand(r),
		r.command("coverage", "List the publishers whose messages reach no worker", listGaps),
		tagKeysCommand(r),
		importCommand(r),
		exportCommand(r),
	)
}

// parseTags reads arguments of the form KEY=VALUE,VALUE. A key that is given
// with no = has no values.
func parseTags(args []string) (map[string][]string, error) {
	tags := map[string][]string{}
	for _, argument := range args {
		key, list, hasValues := strings.Cut(argument, "=")
		key = strings.TrimSpace(key)
		values, repeated := tags[key]
		if repeated && hasValues != (values != nil) {
			return nil, fmt.Errorf("key %q is given both with and without values", key)
		}
		if hasValues {
			more, err := splitList(list)
			if err != nil {
				return nil, fmt.Errorf("key %q: %w", key, err)
			}
			values = append(values, more...)
		}
		tags[key] = values
	}
	return tags, nil
}

// parseSet is parseTags where every key needs values.
func parseSet(args []string) (tag.Set, error) {
	for _, argument := range args {
		if _, values, _ := strings.Cut(argument, "="); values == "" {
			return tag.Set{}, fmt.Errorf("%q has no value; write KEY=VALUE, or KEY=VALUE,VALUE for several", argument)
		}
	}
	tags, err := parseTags(args)
	if err != nil {
		return tag.Set{}, err
	}
	return tag.NewSet(tags)
}

func shownTags(tags tag.Set) string {
	var pairs []string
	for _, key := range tags.Keys() {
		pairs = append(pairs, shownItem(key)+"="+shownList(tags.Values(key)))
	}
	return strings.Join(pairs, " ")
}

func reportTags(c *call, tags tag.Set) error {
	return report(c.output, tags, func() {
		c.line("%s: %s", shown(c.args[0]), cmp.Or(shownTags(tags), "no tags"))
	})
}

// tagFilter holds the flags that choose rows of the table.
type tagFilter struct{ key, value string }

func (f *tagFilter) addFlags(command *cobra.Command) {
	command.Flags().StringVar(&f.key, "key", "", "only clients that have this `KEY`")
	command.Flags().StringVar(&f.value, "value", "", "only those that have this `VALUE` for --key")
}

func (f *tagFilter) check(c *call) error {
	if f.key == "" && f.value != "" {
		return errors.New("--value needs --key")
	}
	return refuseEmptyFlags(c, "key", "value")
}

func listTagsCommand(r *remote) *cobra.Command {
	var filter tagFilter
	command := r.command("list", "List the clients that have tags", func(ctx context.Context, c *call) error {
		if err := filter.check(c); err != nil {
			return err
		}
		rows := listing[api.TagRow]{
			header: []string{"CLIENT", "TAGS"},
			row:    func(row api.TagRow) []string { return []string{shown(row.Client), shownTags(row.Tags)} },
			empty:  "No client has tags.",
		}
		if filter.key != "" {
			rows.empty = "No client has that tag."
		}
		return rows.print(c.output, c.broker.TagRows(ctx, filter.key, filter.value))
	})
	filter.addFlags(command)
	return command
}

func getTags(ctx context.Context, c *call) error {
	tags, err := c.broker.Tags(ctx, c.args[0])
	if err != nil {
		return err
	}
	return reportTags(c, tags)
}

func setTagsCommand(r *remote) *cobra.Command {
	var replace bool
	command := r.command("set CLIENT KEY=VALUES...", "Give a client's keys new values", func(ctx context.Context, c *call) error {
		tags, err := parseSet(c.args[1:])
		if err != nil {
			return err
		}
		if replace {
			err = c.broker.SetTags(ctx, c.args[0], tags)
		} else {
			tags, err = c.broker.PatchTags(ctx, c.args[0], tag.Patch{Set: tags})
		}
		if err != nil {
			return err
		}
		return reportTags(c, tags)
	})
	command.Flags().BoolVar(&replace, "replace", false, "remove the client's other keys")
	return explained(command, "Its other keys stay. The client need not have connected yet. A worker's value may\nbe * for any, or a range of numbers.",
		"heirmq tags set sensor-1 region=north line=104", "heirmq tags set w1 region=north,east line=100..199")
}

func removeTags(ctx context.Context, c *call) error {
	unwanted, err := parseTags(c.args[1:])
	if err != nil {
		return err
	}
	if len(unwanted) == 0 {
		return removeAllTags(ctx, c)
	}
	tags, err := c.broker.PatchTags(ctx, c.args[0], tag.Patch{Remove: unwanted})
	if err != nil {
		return err
	}
	return reportTags(c, tags)
}

func removeAllTags(ctx context.Context, c *call) error {
	switch tags, err := c.broker.Tags(ctx, c.args[0]); {
	case err != nil:
		return err
	case tags.Empty():
		c.note("%s had no tags, so nothing has changed.", shown(c.args[0]))
	default:
		if err := c.broker.SetTags(ctx, c.args[0], tag.Set{}); err != nil {
			return err
		}
	}
	return reportTags(c, tag.Set{})
}

func moveTagsCommand(r *remote) *cobra.Command {
	var move api.TagMove
	command := r.command("move KEY=VALUES", "Move values from one worker to another", func(ctx context.Context, c *call) error {
		moved, err := parseSet(c.args)
		if err != nil {
			return err
		}
		if move.From == "" || move.To == "" {
			return errors.New("name both workers, with --from and --to")
		}
		move.Key = moved.Keys()[0]
		move.Values = moved.Values(move.Key)
		if err := c.broker.MoveTags(ctx, move); err != nil {
			return err
		}
		return c.done("Moved %s from %s to %s.", shownTags(moved), shown(move.From), shown(move.To))
	})
	r.clientFlag(command, &move.From, "from", "the `WORKER` that has them")
	r.clientFlag(command, &move.To, "to", "the `WORKER` that gets them")
	return explained(command, "Both change at one instant, so no message is lost or doubled.", "heirmq tags move region=north --from w1 --to w2")
}

func tagKeysCommand(r *remote) *cobra.Command {
	var withdraw bool
	command := r.command("keys CLIENT [KEY...]", "Show or set the keys on which a client's plain filters match", func(ctx context.Context, c *call) (err error) {
		id := c.args[0]
		var keys []string
		switch {
		case withdraw && len(c.args) > 1:
			return errors.New("--clear takes no keys")
		case withdraw:
			keys, err = clearTagKeys(ctx, c)
		case len(c.args) == 1:
			keys, err = tagKeys(ctx, c)
		default:
			if keys, err = tag.ParseKeys(strings.Join(c.args[1:], ",")); err == nil {
				keys, err = c.broker.SetTagKeys(ctx, id, keys)
			}
		}
		if err != nil {
			return err
		}
		noteMissingTags(ctx, c, keys)
		return report(c.output, keys, func() {
			if len(keys) == 0 {
				c.line("The plain filters of %s match by topic alone.", shown(id))
			} else {
				c.line("The plain filters of %s match by topic and by tags: %s", shown(id), shownList(keys))
			}
		})
	})
	command.Flags().BoolVar(&withdraw, "clear", false, "withdraw the keys that an operator set")
	return explained(command, "This puts any client under tag routing, with no change to its code. * stands for\nevery key that it has.", "heirmq tags keys w1 region")
}

func tagKeys(ctx context.Context, c *call) ([]string, error) {
	keys, err := c.broker.TagKeys(ctx, c.args[0])
	if errors.Is(err, api.ErrNotFound) {
		return []string{}, nil
	}
	return keys, err
}

// clearTagKeys returns the keys that remain, which are the client's own.
func clearTagKeys(ctx context.Context, c *call) ([]string, error) {
	before, err := tagKeys(ctx, c)
	if err == nil {
		err = c.broker.ClearTagKeys(ctx, c.args[0])
	}
	if err != nil {
		return nil, err
	}
	after, err := tagKeys(ctx, c)
	if err == nil && slices.Equal(before, after) {
		c.note("The keys of %s have not changed: only those that an operator set can be withdrawn.", shown(c.args[0]))
	}
	return after, err
}

// noteMissingTags warns of keys on which nothing can match.
func noteMissingTags(ctx context.Context, c *call, keys []string) {
	tags, err := c.broker.Tags(ctx, c.args[0])
	for _, key := range keys {
		if err == nil && tags.Values(key) == nil && (key != tag.Any || tags.Empty()) {
			c.note("%s has no tag for %s, so its plain filters get nothing until it has; see heirmq tags set.", shown(c.args[0]), shown(key))
		}
	}
}
