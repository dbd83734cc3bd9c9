package notice

import "testing"

func TestMaintenanceIsDisruptiveIfItTakesTheInstanceDown(t *testing.T) {
	for code, expected := range map[string]bool{
		"AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED":            true,
		"AWS_EC2_PERSISTENT_INSTANCE_RETIREMENT_EXPEDITED": true,
		"AWS_EC2_INSTANCE_STOP_SCHEDULED":                  true,
		"AWS_EC2_INSTANCE_TERMINATION_SCHEDULED":           true,
		"AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED":      true,
		" aws_ec2_instance_power_maintenance_scheduled ":   true, //nolint:gocritic // The padding is the test.
		"AWS_EC2_INSTANCE_NETWORK_MAINTENANCE_SCHEDULED":   false,
		"AWS_EC2_MAINTENANCE_SCHEDULED":                    false,
		"":                                                 false,
	} {
		notices, err := Parse(newMaintenanceBody(`"eventTypeCode":"`+code+`","startTime":"2027-01-05T08:00:00Z","affectedEntities":[{"entityValue":"i-0a1"}]`), sentTime)
		if err != nil || notices[0].Disruptive != expected {
			t.Errorf("%q: got %+v, %v; expected Disruptive=%t", code, notices, err, expected)
		}
	}
}
