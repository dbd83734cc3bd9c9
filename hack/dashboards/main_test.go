package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestCommittedDashboardsAreCurrent(t *testing.T) {
	dir := t.TempDir()
	if err := writeDashboards(dir); err != nil {
		t.Fatal(err)
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		expected, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil {
			t.Fatal(err)
		}
		actual, err := os.ReadFile(filepath.Join("../../manifests/dashboards", file.Name()))
		if err != nil || !bytes.Equal(actual, expected) {
			t.Errorf("%s is missing or stale: run make generate", file.Name())
		}
	}
}
