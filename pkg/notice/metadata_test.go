package notice

import (
	"slices"
	"strings"
	"testing"
	"time"
)

var metadataCases = []struct {
	kind           Kind
	body, expected string
}{
	{Spot, `{"action":"terminate","time":"2027-01-04T10:01:30Z"}`, `{"kind":"spot","time":"2027-01-04T09:59:30Z","deadline":"2027-01-04T10:01:30Z"}`},
	{Spot, `{"action":"stop","time":"soon"}`, `{"kind":"spot","time":"2027-01-04T10:00:00Z","deadline":"2027-01-04T10:02:00Z"}`},
	{Spot, `<html>`, `error: the response is not a JSON object: "<html>"`},
	{Rebalance, `{"noticeTime":"2027-01-04T09:58:00Z"}`, `{"kind":"rebalance","time":"2027-01-04T09:58:00Z"}`},
	{TerminateHook, " terminated\n", `{"kind":"terminate-hook","time":"2027-01-04T10:00:00Z"}`},
	{TerminateHook, "InService", ""},
	{TerminateHook, "Warmed:Stopped", ""},
	{Maintenance, `[]`, ""},
	{Maintenance, `[{"EventId":"a","State":"Canceled"},{"EventId":"b","State":"completed"}]`, ""},
	{
		Maintenance, `[{"Code":"instance-stop","EventId":"a","State":"active","NotBefore":"5 Jan 2027 08:00:00 GMT","NotAfter":"05 Jan 2027 09:00:00 GMT"}]`,
		`{"kind":"maintenance","event":"a","time":"2027-01-04T10:00:00Z","deadline":"2027-01-05T08:00:00Z","windowEnd":"2027-01-05T09:00:00Z","disruptive":true}`,
	},
	{
		Maintenance, `[{"NotBefore":"1/5/27"},{"Code":"system-maintenance","EventId":"b","NotBefore":"5 Jan 2027 08:00:00 GMT"}]`,
		`{"kind":"maintenance","event":"b","time":"2027-01-04T10:00:00Z","deadline":"2027-01-05T08:00:00Z"}error: "NotBefore" is not a date with an unambiguous spelling: "1/5/27"`,
	},
}

var metadataTime = time.Date(2027, 1, 4, 10, 0, 0, 0, time.UTC)

func TestParseMetadata(t *testing.T) {
	for _, test := range metadataCases {
		notices, err := ParseMetadata(test.kind, []byte(test.body), metadataTime)
		_, actual, _ := strings.Cut(strings.TrimSuffix(AgentReport{Notices: notices}.Encode(), "]}"), "[")
		if err != nil {
			actual += "error: " + err.Error()
		}
		if actual != test.expected {
			t.Errorf("%s %s:\n     got %s\nexpected %s", test.kind, test.body, actual, test.expected)
		}
	}
}

// Whatever the metadata says, the daemon must be able to read the report.
func FuzzMetadataGivesAReadableReport(f *testing.F) {
	for _, test := range metadataCases {
		f.Add(test.body)
	}
	f.Add("[" + strings.Repeat(`{"EventId":"`+strings.Repeat("<", 99)+`","NotBefore":"5 Jan 2027 08:00:00 GMT","NotAfter":"5 Jan 2027 08:00:00 GMT"},`, 50) + "{}]")
	f.Fuzz(func(t *testing.T, body string) {
		report := AgentReport{Instance: "i-0a1"}
		for kind := range MetadataPaths {
			notices, _ := ParseMetadata(kind, []byte(body), metadataTime)
			report.Notices = append(report.Notices, notices...)
		}
		if decoded, err := DecodeAgentReport(report.Encode()); err != nil || !slices.Equal(decoded.Notices, report.Notices) {
			t.Errorf("%s decodes to %+v, with error %v", report.Encode(), decoded, err)
		}
	})
}

func TestDecodeAgentReportRefusesWhatNoAgentWrites(t *testing.T) {
	const prefix = `{"v":1,"instance":"i-0a1","notices":[`
	const rebalance = `{"kind":"rebalance","time":"2027-01-04T10:00:00Z"}`
	for text, expected := range map[string]string{
		`{"v":2,"notices":7}`: "format 2", `{"v":1}`: "no instance ID", `{`: "not valid", strings.Repeat(" ", 4097): "the limit is 4096",
		prefix + `{"kind":"stop","time":"2027-01-04T10:00:00Z"}]}`:    `kind "stop"`,
		prefix + `{"kind":"spot","time":"2027-01-04T10:00:00Z"}]}`:    `kind "spot"`,
		prefix + strings.Repeat(rebalance+",", 12) + rebalance + "]}": "13 notices",
	} {
		if _, err := DecodeAgentReport(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.80s: got error %v, expected %q", text, err, expected)
		}
	}
}
