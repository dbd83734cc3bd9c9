package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// parseDocuments decodes a stream of YAML documents, or JSON. A duplicate key
// is an error, where most tools silently keep only the last value.
func parseDocuments(data []byte) ([]any, error) {
	var docs []any
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc any
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return docs, nil
		case err != nil:
			return nil, err
		case doc != nil:
			docs = append(docs, doc)
		}
	}
}

func TestParseDocumentsRejectsADuplicateKey(t *testing.T) {
	for name, text := range map[string]string{
		"top level":      "env: [a]\nenv: [b]\n",
		"inside a list":  "containers:\n- env: [a]\n  name: x\n  env: [b]\n",
		"later document": "a: 1\n---\nb: 1\nb: 2\n",
		"JSON":           `{"a": {"b": 1, "b": 2}}`,
	} {
		if _, err := parseDocuments([]byte(text)); err == nil || !strings.Contains(err.Error(), "already defined") {
			t.Errorf("%s: got %v, expected an error about the duplicate key", name, err)
		}
	}
}

func TestSourcesParseStrictly(t *testing.T) {
	for _, root := range []string{manifestsDir, repositoryDir + "/.github", "testdata"} {
		requireNoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			if entry.Name() == "templates" {
				return fs.SkipDir // Not YAML until rendered, and decodeObjects parses the result.
			}
			ext := filepath.Ext(path)
			if !slices.Contains([]string{".yaml", ".yml", ".json"}, ext) {
				return nil
			}
			data := readFile(t, path)
			if _, err := parseDocuments(data); err != nil {
				t.Errorf("%s: %v", path, err)
			}
			if ext == ".json" && !json.Valid(data) {
				t.Errorf("%s is not JSON", path)
			}
			return nil
		}))
	}
}

func TestWorkflowsPassActionlint(t *testing.T) {
	workflows, err := filepath.Glob(repositoryDir + "/.github/workflows/*.yaml")
	requireNoError(t, err)
	runCommand(t, newCommand(t, "actionlint", workflows...))
}
