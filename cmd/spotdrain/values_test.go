package main

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
)

// These tests find the settings by reflection, so they cover a new one too.

// getExampleValue returns a value of the flag's type.
func getExampleValue(flag *kong.Flag) string {
	switch flag.Target.Interface().(type) {
	case bool:
		return strconv.FormatBool(flag.Default != "true")
	case int:
		return "100"
	case time.Duration:
		return "100s"
	default:
		return cmp.Or(flag.Default, "example")
	}
}

// getNames returns a flag's name, with hyphens, and its variables.
func getNames(flag *kong.Flag) []string {
	return slices.DeleteFunc(append([]string{"--" + flag.Name}, flag.Envs...), func(name string) bool { return name == "-" })
}

// formatSettings returns the words that set every setting that has a name at
// nameIndex of getNames. format takes the name and the value; "|" separates words.
func formatSettings(nameIndex int, format string) (words []string) {
	for _, flag := range daemonFlags {
		if names := getNames(flag); nameIndex < len(names) {
			words = append(words, strings.Split(fmt.Sprintf(format, names[nameIndex], getExampleValue(flag)), "|")...)
		}
	}
	return words
}

func TestEverySettingIgnoresQuotesAndPadding(t *testing.T) {
	for nameIndex, source := range []string{"flags", "variables", "older variables"} {
		formats := []string{`%s="%s"`, "%s='%s'", "%s=“%s”", "%s= %s\t", "%s=%s\r\n", "%s=\ufeff%s\u200b", "%s=\u00a0\" %s \"\r"}
		if source == "flags" {
			formats = append(formats, "%s|%s", `%s|"%s"`, "%s %s", "%s = %s")
		}
		expected, err := decodeSettings(t, formatSettings(nameIndex, "%s=%s")...)
		if err != nil {
			t.Fatal(err)
		}
		for _, format := range formats {
			if actual, err := decodeSettings(t, formatSettings(nameIndex, format)...); err != nil || !reflect.DeepEqual(actual, expected) {
				t.Errorf("%s as %q: got %+v, %v; expected %+v", source, format, actual, err, expected)
			}
		}
	}
}

func TestEveryVariableThatHoldsOnlyQuotesIsUnset(t *testing.T) {
	expected, _ := decodeSettings(t, "POD_NAME=")
	if actual, err := decodeSettings(t, formatSettings(1, `%[1]s=""`)...); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, %v; expected %+v", actual, err, expected)
	}
}

func TestEveryNumberIsDecimal(t *testing.T) {
	for _, flag := range daemonFlags {
		if flag.Target.CanInt() && flag.Target.Type() != reflect.TypeFor[time.Duration]() {
			expected, _ := decodeSettings(t, "--"+flag.Name+"=17")
			if actual, err := decodeSettings(t, "--"+flag.Name+"=017"); err != nil || !reflect.DeepEqual(actual, expected) {
				t.Errorf("--%s=017 is not 17: %v", flag.Name, err)
			}
		}
	}
}

func TestEverySettingRejectsLeftoverSyntax(t *testing.T) {
	for _, flag := range daemonFlags {
		if flag.Tag.Has("freeform") {
			continue // report.NewWebhook parses these.
		}
		example, isSecret := getExampleValue(flag), flag.Tag.Has("secret")
		for i, value := range []string{example + " # comment", `"` + example, example + "\nOTHER=1", "$(VARIABLE)"} {
			name := getNames(flag)[i%len(getNames(flag))]
			_, err := decodeSettings(t, name+"="+value)
			if message := fmt.Sprint(err); !strings.Contains(message, name) ||
				isSecret && strings.Contains(message, example) || !isSecret && !strings.Contains(message, strconv.Quote(value)) {
				t.Errorf("%s=%q: expected an error with the name and, unless it is secret, the value; got %v", name, value, err)
			}
		}
	}
}

func TestEveryVariableInAnotherLetterCaseIsReported(t *testing.T) {
	var words []string
	for _, word := range formatSettings(1, "%s=%s") {
		words = append(words, strings.ToLower(word))
	}
	_, err := decodeSettings(t, append(words, "POD_NAME=", "dryRun=true")...)
	for _, word := range append(words, "dryRun") {
		if name, _, _ := strings.Cut(word, "="); !strings.Contains(fmt.Sprint(err), strconv.Quote(name)) {
			t.Errorf("%s is not reported", name)
		}
	}
}

func TestPlausibleMistakeIsReportedWithItsValue(t *testing.T) {
	for _, setting := range []string{
		"MANAGED_TAG=key=true", "MANAGED_TAG=key: true", "MANAGED_TAG=a,b", "MANAGED_TAG=<key>", "CLUSTER_TAG=Key=a,Value=b", `CLUSTER_TAG=a="b"`, "CLUSTER_TAG==b",
		"AWS_REGION=us-east-1a", "AWS_REGION=us_east_1", "AWS_REGION=eu-west-1", "AWS_ENDPOINT=ftp://host", "QUEUE_URL=arn:aws:sqs:us-east-1:123456789012:spotdrain",
		"WORKERS=0x10", "WORKERS=1_0", "WORKERS=1,000", "WORKERS=20.0", "POD_TERMINATION_GRACE_PERIOD=30s", "NODE_WAIT=3 min", "NODE_WAIT=-1s", "MAINTENANCE_LEAD=1d",
		"TAINT_EFFECT=NoExcute", "DRY_RUN=None", "NODE_SELECTOR=pool: spot", "BIND_ADDRESS=0.0.0.0:9092", "KUBERNETES_SERVICE_HOST=https://api", "KUBERNETES_SERVICE_PORT=https",
	} {
		name, value, _ := strings.Cut(setting, "=")
		_, err := parseSettings(t, "QUEUE_URL=https://sqs.us-east-1.amazonaws.com/123456789012/spotdrain", "TAINT_NODE=true", setting)
		if err == nil || !strings.Contains(err.Error(), name) || !strings.Contains(strings.ReplaceAll(err.Error(), `\`, ""), value) {
			t.Errorf("%s: got %v", setting, err)
		}
	}
}
