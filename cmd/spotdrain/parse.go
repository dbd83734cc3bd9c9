package main

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/spotdrain/spotdrain/pkg/setting"
)

func newParser(g *commandLine) *kong.Kong {
	return kong.Must(g,
		kong.Name("spotdrain"),
		kong.Description("spotdrain reads EC2 interruption notices from SQS or from its agents, cordons the nodes and moves their pods in time."),
		kong.Vars{"version": "spotdrain " + getVersion()},
		kong.DefaultEnvars(""),
		kong.KindMapper(reflect.Bool, kong.MapperFunc(decodeBool)),
		kong.KindMapper(reflect.Int, kong.MapperFunc(decodeInt)),
		kong.PostBuild(installTrimmingMappers),
		kong.WithHyphenPrefixedParameters(true),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 110}),
		kong.Help(printHelp),
	)
}

// parseCommandLine reads flags and variables. As in aws-node-termination-handler, an empty
// variable is unset.
func parseCommandLine(g *commandLine, args []string) (*kong.Context, error) {
	parser := newParser(g)
	flags := map[string]*kong.Flag{}
	for _, flag := range getDaemonFlags(parser) {
		for _, name := range append([]string{flag.Name}, flag.Aliases...) {
			flags[name] = flag
		}
		for _, name := range flag.Envs {
			if setting.Trim(os.Getenv(name)) != "" {
				continue
			}
			if err := os.Unsetenv(name); err != nil {
				return nil, err
			}
		}
	}
	ctx, err := parser.Parse(normalizeArgs(args, flags))
	if err != nil {
		return nil, err
	}
	for _, flag := range ctx.Flags() {
		err = errors.Join(err, validateSyntax(flag))
	}
	// The other commands run in a shell, whose variables have other purposes.
	if ctx.Selected() == parser.Model.DefaultCmd {
		err = errors.Join(err, validateVariableNames(ctx.Flags()))
	}
	return ctx, err
}

// validateVariableNames returns an error for a variable such as dry_run or dryRun
// if DRY_RUN is unset, since the setting would silently keep its default.
func validateVariableNames(flags []*kong.Flag) (err error) {
	separators := strings.NewReplacer("_", "", "-", "", " ", "")
	unsetNames := map[string]string{}
	for _, flag := range flags {
		for _, name := range flag.Envs {
			if name != "-" && os.Getenv(name) == "" {
				unsetNames[separators.Replace(name)] = name
			}
		}
	}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if expected := unsetNames[strings.ToUpper(separators.Replace(name))]; expected != "" && value != "" {
			err = errors.Join(err, fmt.Errorf("the variable %q must be spelled %s", name, expected))
		}
	}
	return err
}

var flagPattern = regexp.MustCompile(`(?s)^\s*--?([a-z][a-z0-9-]*)(?:\s*(=)(.*)|\s+(\S.*)|\s*)$`)

// normalizeArgs rewrites the arguments that name one of flags to kong's syntax.
// A flag may have one hyphen, as in NTH; a space before its value, as happens in
// a container's args; or a boolean value in the next argument.
func normalizeArgs(args []string, flags map[string]*kong.Flag) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args); i++ {
		match := flagPattern.FindStringSubmatch(args[i])
		if match == nil || flags[match[1]] == nil {
			continue
		}
		name, hasValue, value := match[1], match[2]+match[4] != "", match[3]+match[4]
		if !hasValue && flags[name].IsBool() && i+1 < len(args) {
			if _, err := parseBool(setting.Trim(args[i+1])); err == nil {
				hasValue, value = true, args[i+1]
				args = slices.Delete(args, i+1, i+2)
			}
		}
		if args[i] = "--" + name; hasValue {
			args[i] += "=" + value
		}
	}
	return args
}

func getDaemonFlags(parser *kong.Kong) []*kong.Flag { return parser.Model.DefaultCmd.Flags }

// printHelp follows the list of commands with the daemon's flags, since the daemon
// is what runs when no command is named.
func printHelp(options kong.HelpOptions, ctx *kong.Context) error {
	if err := kong.DefaultHelpPrinter(options, ctx); err != nil || ctx.Selected() != nil {
		return err
	}
	daemon, err := kong.Trace(ctx.Kong, []string{"run"})
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(ctx.Stdout); err != nil {
		return err
	}
	return kong.DefaultHelpPrinter(options, daemon)
}
