package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/access/certfile"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cli/apiclient"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/store"
	"github.com/heirmq/heirmq/internal/textfile"
)

const (
	defaultServer = "http://127.0.0.1:8080"
	// plainTokensVariable is the broker's too, so that one environment serves both ends.
	plainTokensVariable = "HEIRMQ_HTTP_ALLOW_PLAIN_TOKENS"

	maxCompletions    = 200
	completionTimeout = time.Second
)

// A remote holds the flags of every command that calls a running broker.
type remote struct {
	environ     []string
	server      string
	tokenFile   string
	caFile      string
	plainTokens bool
	timeout     time.Duration
	asJSON      bool
}

// A call is one run of such a command.
type call struct {
	*output
	broker  *apiclient.Client
	command *cobra.Command
	args    []string
}

func (r *remote) addFlags(command *cobra.Command) {
	flags := command.PersistentFlags()
	flags.StringVar(&r.server, "server", "", "`URL` of the broker's HTTP server (default $HEIRMQ_SERVER, or "+defaultServer+")")
	flags.StringVar(&r.tokenFile, "token-file", "", "`FILE` with the token (default $HEIRMQ_ADMIN_TOKEN_FILE, or admin-token in the data folder)")
	flags.StringVar(&r.caFile, "ca-file", "", "PEM `FILE` with the authority that signs an https server's certificate (default $HEIRMQ_CA_FILE, or the system's)")
	flags.BoolVar(&r.plainTokens, "allow-plain-tokens", false, "send the token in plain HTTP to another machine (default $"+plainTokensVariable+")")
	flags.DurationVar(&r.timeout, "timeout", 2*time.Minute, "longest `TIME` to wait for an answer")
	flags.BoolVar(&r.asJSON, "json", false, "print JSON")
}

func variable(environ []string, name string) (value string) {
	for _, entry := range environ {
		if text, found := strings.CutPrefix(entry, name+"="); found {
			value = strings.TrimSpace(text)
		}
	}
	return value
}

func (r *remote) connect(ctx context.Context) (_ *apiclient.Client, err error) {
	options := apiclient.Options{Server: cmp.Or(r.server, variable(r.environ, "HEIRMQ_SERVER"), defaultServer), Timeout: r.timeout, PlainTokens: r.plainTokens}
	if path := cmp.Or(r.tokenFile, variable(r.environ, "HEIRMQ_ADMIN_TOKEN_FILE")); path != "" {
		options.Token, err = textfile.ReadToken(path)
		// The name is not repeated, since it may be the token itself.
		if failed, is := errors.AsType[*fs.PathError](err); is {
			return nil, fmt.Errorf("cannot read the token (%w); --token-file and HEIRMQ_ADMIN_TOKEN_FILE take the name of a file that holds it", failed.Err)
		} else if err != nil {
			return nil, fmt.Errorf("cannot read the token: %w", err)
		}
	}
	if path := cmp.Or(r.caFile, variable(r.environ, "HEIRMQ_CA_FILE")); path != "" {
		authorities, err := certfile.ReadAuthorities(path, certfile.ForServers)
		if err != nil {
			return nil, fmt.Errorf("cannot read the CA file: %w", err)
		}
		options.Roots = authorities.Pool()
	}
	if text := variable(r.environ, plainTokensVariable); text != "" && !r.plainTokens {
		if options.PlainTokens, err = strconv.ParseBool(text); err != nil {
			return nil, fmt.Errorf("%s: %.80q is not true or false", plainTokensVariable, text)
		}
	}
	broker, err := apiclient.New(options)
	if err == nil && options.Token == "" {
		broker.FindToken(ctx, usualTokenFiles(r.environ))
	}
	return broker, err
}

// usualTokenFiles lists where a broker on this machine may have its token, likeliest first.
func usualTokenFiles(environ []string) (paths []string) {
	var fromFile config.Config
	if path := variable(environ, "HEIRMQ_CONFIG"); path != "" {
		// A mistake in the broker's file must not keep its operator from a broker that runs.
		fromFile, _ = config.ReadFile(path)
	}
	if fromFile.AdminTokenFile != "" {
		paths = append(paths, fromFile.AdminTokenFile)
	}
	// The last two are those of the Debian package and of the image.
	for _, folder := range []string{variable(environ, "HEIRMQ_DATA"), fromFile.Data, config.Default().Data, "/var/lib/heirmq", "/data"} {
		if path := filepath.Join(folder, store.TokenName); folder != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// command makes a command that calls the broker. Arguments that its usage line
// names CLIENT, SUCCESSOR or WORKER are completed with client ids.
func (r *remote) command(usage, summary string, run func(context.Context, *call) error) *cobra.Command {
	command := newCommand(usage, summary)
	command.RunE = func(command *cobra.Command, args []string) error {
		broker, err := r.connect(command.Context())
		if err != nil {
			return err
		}
		defer broker.Close()
		return printing(command, r.asJSON, func(out *output) error {
			return run(command.Context(), &call{output: out, broker: broker, command: command, args: args})
		})
	}
	command.ValidArgsFunction = func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		switch strings.Trim(argumentName(usage, len(args)), "[].") {
		case "CLIENT", "SUCCESSOR", "WORKER":
			return r.completeClient(command, args, typed)
		case "FILE":
			return nil, cobra.ShellCompDirectiveDefault
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return command
}

func argumentName(usage string, index int) string {
	names := strings.Fields(usage)[1:]
	if strings.Contains(usage, "...") {
		index = min(index, len(names)-1)
	}
	if index >= len(names) {
		return ""
	}
	return names[index]
}

// completeClient offers only ids that mean nothing to a shell, because the
// completion scripts pass candidates through its expansions.
func (r *remote) completeClient(command *cobra.Command, _ []string, typed string) (ids []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	broker, err := r.connect(ctx)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer broker.Close()
	for client, err := range broker.Clients(ctx, api.ClientQuery{Search: typed}) {
		if err != nil || len(ids) == maxCompletions {
			break
		}
		if strings.HasPrefix(client.ID, typed) && shellWord(client.ID) {
			ids = append(ids, client.ID)
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// clientFlag adds a flag whose value is a client id.
func (r *remote) clientFlag(command *cobra.Command, target *string, name, help string) {
	command.Flags().StringVar(target, name, "", help)
	_ = command.RegisterFlagCompletionFunc(name, r.completeClient)
}

// interruptible is for commands that have something to finish after Ctrl-C.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}
