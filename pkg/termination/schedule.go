package termination

import (
	"errors"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

// Schedule is the minutes in which a voluntary drain may start. The zero value is always open.
type Schedule struct{ minutes cron.Schedule }

// ParseSchedule reads a five-field cron expression, in UTC unless it names a
// zone. An empty one is always open.
func ParseSchedule(expression string) (Schedule, error) {
	if expression = strings.TrimSpace(expression); expression == "" {
		return Schedule{}, nil
	}
	if !strings.Contains(expression, "TZ=") {
		expression = "CRON_TZ=UTC " + expression
	}
	minutes, err := cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow).Parse(expression)
	if err == nil && minutes.Next(time.Now()).IsZero() {
		err = errors.New("it matches no date")
	}
	return Schedule{minutes}, err
}

// IsOpen reports whether now is in one of the schedule's minutes.
func (s Schedule) IsOpen(now time.Time) bool {
	return s.minutes == nil || !s.minutes.Next(now.Truncate(time.Minute).Add(-time.Second)).After(now)
}
