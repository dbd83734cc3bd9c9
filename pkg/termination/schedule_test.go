package termination

import (
	"testing"
	"time"
)

func TestScheduleIsOpenInTheMinutesThatItMatches(t *testing.T) {
	for _, test := range []struct {
		expression, now string
		open            bool
	}{
		{"", "2027-01-09T03:00:00Z", true},
		{"* 9-16 * * MON-FRI", "2027-01-08T08:59:59Z", false},
		{"* 9-16 * * MON-FRI", "2027-01-08T09:00:00Z", true},
		{" *  9-16 * * mon-fri ", "2027-01-08T16:59:59Z", true},
		{"* 9-16 * * MON-FRI", "2027-01-08T17:00:00Z", false},
		{"* 9-16 * * MON-FRI", "2027-01-09T12:00:00Z", false},
		{"CRON_TZ=Asia/Tokyo * 9-16 * * *", "2027-01-08T00:30:00Z", true},
		{"CRON_TZ=Asia/Tokyo * 9-16 * * *", "2027-01-08T12:00:00Z", false},
	} {
		now, _ := time.Parse(time.RFC3339, test.now)
		if schedule, err := ParseSchedule(test.expression); err != nil || schedule.IsOpen(now) != test.open {
			t.Errorf("%q at %s: expected open=%t; error: %v", test.expression, test.now, test.open, err)
		}
	}
}

func TestScheduleThatCanNeverBeOpenIsRefused(t *testing.T) {
	for _, expression := range []string{"weekdays", "@every 1h", "* * * *", "* * 30 2 *", "CRON_TZ=Nowhere * * * * *", "TZ="} {
		if _, err := ParseSchedule(expression); err == nil {
			t.Errorf("%q was accepted", expression)
		}
	}
}
