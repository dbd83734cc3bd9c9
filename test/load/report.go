package load

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Report is the outcome of a load test.
type Report struct {
	Options    Options   `json:"options"`
	Date       time.Time `json:"date"`
	Platform   string    `json:"platform"`
	Cores      int       `json:"cores"`
	Kubernetes string    `json:"kubernetes"`
	// Results has one summary for each handler: see summarizeRuns.
	Results []Result `json:"results"`
	// Runs has every run, in order of execution.
	Runs []Result `json:"runs"`
}

// GetResult returns a handler's summary, if it ran.
func (r *Report) GetResult(name string) (Result, bool) {
	for _, result := range r.Results {
		if result.Name == name {
			return result, true
		}
	}
	return Result{}, false
}

func (r *Report) getRuns(name string) []Result {
	return slices.DeleteFunc(slices.Clone(r.Runs), func(run Result) bool { return run.Name != name })
}

// CheckSpotdrain returns an error if spotdrain exited, lost a pod, violated a PDB or
// left a hook incomplete in any run. In the full workload, lost pods are a
// measurement and not an error.
func (r *Report) CheckSpotdrain() error {
	for _, run := range r.getRuns(SpotdrainName) {
		if err := checkRun(run); err != nil {
			return err
		}
	}
	return nil
}

func checkRun(result Result) error {
	switch {
	case result.Process.Exited:
		return errors.New("spotdrain exited during the run")
	case result.Lost > 0 && result.Availability == nil:
		return fmt.Errorf("spotdrain lost %d of %d pods", result.Lost, result.Pods)
	case result.PDBs != nil && result.PDBs.Bypassed > 0:
		return fmt.Errorf("spotdrain stopped %d pods in violation of their PDBs", result.PDBs.Bypassed)
	case !result.Hooks.IsComplete():
		return fmt.Errorf("spotdrain completed %d of %d hooks", result.Hooks.Reached, result.Hooks.Total)
	default:
		return nil
	}
}

// Save writes prefix.json, prefix.svg unless the workload drains nothing, and
// each daemon's log as prefix.NAME.log, or prefix.NAME.RUN.log if there are
// several runs.
func (r *Report) Save(prefix string) error {
	encoded, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	files := map[string]string{".json": string(encoded) + "\n"}
	switch r.Options.Workload {
	case Idle:
	case Full:
		files[".svg"], err = r.renderReadyChart()
	default:
		files[".svg"], err = r.renderChart()
	}
	if err != nil {
		return fmt.Errorf("render the chart: %w", err)
	}
	for _, result := range r.Runs {
		name := url.PathEscape(result.Name)
		if r.Options.Runs > 1 {
			name = fmt.Sprintf("%s.%d", name, result.Run)
		}
		if result.Process != nil {
			files["."+name+".log"] = result.Process.Log
		}
	}
	if err := os.MkdirAll(filepath.Dir(prefix), 0o750); err != nil {
		return err
	}
	for suffix, content := range files {
		if err := os.WriteFile(prefix+suffix, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}
