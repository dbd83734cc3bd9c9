package cli

import (
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/drain"
)

func TestStormSizeIsLimitedByTheWorstGracePeriod(t *testing.T) {
	short, long, excessive := drain.Forecast{GracePeriod: 15 * time.Second}, drain.Forecast{GracePeriod: 105 * time.Second}, drain.Forecast{GracePeriod: time.Hour}
	for name, test := range map[string]struct {
		forecasts          []drain.Forecast
		size, graceSeconds int
	}{
		"equal periods":           {[]drain.Forecast{short, short, short}, 3200, 15},
		"one long period":         {[]drain.Forecast{short, long, short}, 640, 105},
		"one that fits no notice": {[]drain.Forecast{short, excessive, short}, 3200, 15},
		"none that fits":          {[]drain.Forecast{excessive}, 0, 3600},
		"a PDB":                   {[]drain.Forecast{short, {GracePeriod: 15 * time.Second, DesiredHealthy: 1}}, 700, 15},
	} {
		s := Storm{Rate: 128}
		if size := int(s.applyFormula(test.forecasts, 1, 128)); size != test.size || s.GraceSeconds != test.graceSeconds {
			t.Errorf("%s: got %d Nodes at %d s, expected %d at %d s", name, size, s.GraceSeconds, test.size, test.graceSeconds)
		}
	}
}
