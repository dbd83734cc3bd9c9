package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

var update = flag.Bool("update", false, "write docs/settings.md")

const referenceHeader = "# Settings\n\n" +
	"<!-- Written by `make generate` from pkg/config/settings.go. -->\n\n" +
	"```sh\nQUEUE_URL=https://sqs.us-east-1.amazonaws.com/123456789012/spotdrain spotdrain --workers=50\n```\n\n" +
	"A flag wins over its variable, and an empty variable is unset. Spaces and one pair of quotes around a value are ignored, and numbers are decimal.\n" +
	"A bad value stops start-up with an error that names the setting and, unless it is a secret, the value. So does a trailing `# comment`, a stray quote, an unexpanded `$(VARIABLE)` or a name such as `dry_run`.\n" +
	"Where there are two names, the second is NTH's older one and the first wins. Durations are written as `90s`, `30m` or `24h`.\n" +
	"AWS credentials come from the SDK's usual sources.\n"

func renderReference() string {
	var order []string
	rows := map[string]string{}
	for _, f := range getDaemonFlags(newParser(&commandLine{})) {
		if rows[f.Group.Title] == "" {
			order = append(order, f.Group.Title)
		}
		rows[f.Group.Title] += renderRow(f)
	}
	page := referenceHeader
	for _, group := range order {
		page += fmt.Sprintf("\n## %s\n\n| Variable | Flag | Default | Meaning |\n|---|---|---|---|\n%s", group, rows[group])
	}
	return page
}

func renderRow(f *kong.Flag) string {
	formatCode := func(prefix string, words ...string) string {
		if len(words) == 0 || words[0] == "" || words[0] == "-" {
			return ""
		}
		return "`" + prefix + strings.Join(words, "`, `"+prefix) + "`"
	}
	return fmt.Sprintf("| %s | %s | %s | %s |\n", formatCode("", f.Envs...), formatCode("--", append([]string{f.Name}, f.Aliases...)...), formatCode("", f.Default), f.OrigHelp)
}

func TestTheSettingsPageIsCurrent(t *testing.T) {
	const path = "../../docs/settings.md"
	if *update {
		if err := os.WriteFile(path, []byte(renderReference()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if page, err := os.ReadFile(path); err != nil || string(page) != renderReference() {
		t.Errorf("docs/settings.md is out of date (%v); run make generate", err)
	}
}
