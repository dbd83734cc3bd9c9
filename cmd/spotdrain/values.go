package main

import (
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/spotdrain/spotdrain/pkg/setting"
)

// installTrimmingMappers makes every flag, of any type, decode its value after setting.Trim.
func installTrimmingMappers(parser *kong.Kong) error {
	return kong.Visit(parser.Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok {
			mapper, isBool := flag.Mapper, flag.IsBool()
			flag.Mapper = kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
				if token := ctx.Scan.Peek(); token.Type == kong.FlagValueToken || !isBool && !token.IsEOL() {
					ctx.Scan.PushTyped(setting.Trim(ctx.Scan.Pop().String()), token.Type)
				}
				return mapper.Decode(ctx, target)
			})
		}
		return next(nil)
	})
}

// syntaxErrors match what a file's syntax leaves in a value by mistake.
var syntaxErrors = []struct {
	pattern     *regexp.Regexp
	description string
}{
	{regexp.MustCompile(`\s#`), "a comment"},
	{regexp.MustCompile(`^["'“”‘’]|["'“”‘’]$`), "a stray quote"},
	{regexp.MustCompile(`\$[({]|^\$[A-Z_]+$`), "an unexpanded variable"},
	{regexp.MustCompile(`[\p{Cc}\p{Cf}\x{FFFD}]`), "an unprintable character"},
}

// validateSyntax returns an error if the flag's value matches one of syntaxErrors.
// It skips a flag that is tagged freeform, and omits the value of one tagged secret.
func validateSyntax(flag *kong.Flag) error {
	if flag.Tag.Has("freeform") {
		return nil
	}
	name, value := "--"+flag.Name, fmt.Sprint(flag.Target.Interface())
	if list, ok := flag.Target.Interface().([]string); ok {
		value = strings.Join(list, ",")
	}
	if len(flag.Envs) > 0 && flag.Envs[0] != "-" {
		name = fmt.Sprintf("%s (%s)", strings.Join(flag.Envs, " or "), name)
	}
	for _, e := range syntaxErrors {
		switch {
		case !e.pattern.MatchString(value):
		case flag.Tag.Has("secret"):
			return fmt.Errorf("%s contains %s", name, e.description)
		default:
			return fmt.Errorf("%s contains %s: %q", name, e.description, value)
		}
	}
	return nil
}

// parseBool accepts every spelling that NTH does, and those of YAML.
func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "t", "1", "yes", "y", "on":
		return true, nil
	case "false", "f", "0", "no", "n", "off":
		return false, nil
	default:
		return false, fmt.Errorf("expected true or false but got %q", text)
	}
}

func decodeBool(ctx *kong.DecodeContext, target reflect.Value) error {
	text := "true"
	if ctx.Scan.Peek().Type == kong.FlagValueToken {
		text = ctx.Scan.Pop().String()
	}
	value, err := parseBool(text)
	target.SetBool(value)
	return err
}

// decodeInt reads decimal only. kong's own mapper reads 010 as octal.
func decodeInt(ctx *kong.DecodeContext, target reflect.Value) error {
	text := ctx.Scan.Pop().String()
	value, err := strconv.Atoi(text)
	if err != nil {
		return fmt.Errorf("expected a whole number but got %q", text)
	}
	target.SetInt(int64(value))
	return nil
}
