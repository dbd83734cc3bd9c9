package report

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/spotdrain/spotdrain/pkg/nthcompat"
)

func renderTemplate(t *testing.T, o WebhookOptions, description string) []byte {
	t.Helper()
	o.URL, o.Headers = secretURL, "{}"
	w, err := newWebhook(o, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	body, err := w.renderBody(nthcompat.WebhookPayload{Description: description, Pods: []string{description}})
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func TestJSONTemplateCarriesAnyTextUnchanged(t *testing.T) {
	for _, template := range []string{
		`{"text":"{{ .Description }}"}`,
		`{"text":{{ .Description | toJson }}}`,
		`{"text":"{{ .Description | toJson | trimPrefix "\"" | trimSuffix "\"" }}"}`,
		`{"a":"\"\\","b":{{ toJson .Pods }},"c":"{{ toJson .Pods }}","d":{{ len .Pods }},"text":"{{ printf "%s" .Description }}"}`,
		`{{ $text := .Description }}{"text":"{{ $text }}"}`,
		`{"text":"{{ range .Pods }}{{ with . }}{{ if not . }}{{ else }}{{ . }}{{ end }}{{ end }}{{ end }}"}`,
		`{{ define "text" }}{{ .Description }}{{ end }}{"text":"{{ template "text" . }}"}`,
	} {
		for _, description := range []string{"plain", `webhook "a\b" denied`, "two\nlines\t<é>", `ends with \`, `x","text":"injected`} {
			body := renderTemplate(t, WebhookOptions{Template: template}, description)
			var actual struct{ Text string }
			if err := json.Unmarshal(body, &actual); err != nil || actual.Text != description {
				t.Errorf("%s with %q: got %s, %v", template, description, body, err)
			}
		}
	}
}

func TestTextThatNeedsNoEscapingIsUnchanged(t *testing.T) {
	for template, expected := range map[string]string{
		`[drain] "{{ .Description }}"`:               `[drain] "a "b""`,
		`{"text":"{{ list "a" "b" | join "\\n" }}"}`: `{"text":"a\nb"}`,
	} {
		if actual := renderTemplate(t, WebhookOptions{Template: template}, `a "b"`); string(actual) != expected {
			t.Errorf("%s: got %s, expected %s", template, actual, expected)
		}
	}
}

func TestTemplateFileMayHaveAByteOrderMark(t *testing.T) {
	for encoding, content := range map[string]string{"UTF-8": "\ufeff{}", "UTF-16": "\xff\xfe{\x00}\x00"} {
		file := filepath.Join(t.TempDir(), "template")
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if actual := renderTemplate(t, WebhookOptions{TemplateFile: file}, ""); string(actual) != "{}" {
			t.Errorf("%s: got %q", encoding, actual)
		}
	}
}
