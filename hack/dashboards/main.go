// Dashboards writes spotdrain's Grafana dashboards into a directory.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

//go:generate go run . ../../manifests/dashboards

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: dashboards DIRECTORY")
	}
	if err := writeDashboards(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func writeDashboards(dir string) error {
	for name, builder := range map[string]*dashboard.DashboardBuilder{"cluster.json": newClusterDashboard(), "fleet.json": newFleetDashboard()} {
		board, err := builder.Build()
		if err != nil {
			return fmt.Errorf("building %s: %w", name, err)
		}
		for i, p := range board.Panels {
			if id := uint32(i + 1); p.Panel != nil {
				p.Panel.Id = &id
			} else {
				p.RowPanel.Id = id
			}
		}
		if err := board.Validate(); err != nil {
			return fmt.Errorf("validating %s: %w", name, err)
		}
		data, err := json.MarshalIndent(board, "", "  ")
		if err != nil {
			return fmt.Errorf("encoding %s: %w", name, err)
		}
		if err := os.WriteFile(filepath.Join(dir, name), append(data, '\n'), 0o644); err != nil {
			return err
		}
	}
	return nil
}
