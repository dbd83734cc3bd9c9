package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

func TestSettingsMayBeQuotedAndInAnyCase(t *testing.T) {
	env := map[string]string{"NODE_NAME": " Node-1\n", "INSTANCE_METADATA_URL": `"http://127.0.0.1:1/"`, "KUBERNETES_SERVICE_HOST": "::1", "IGNORED_NOTICES": "Rebalance, maintenance"}
	expected := settings{"node-1", "http://127.0.0.1:1", "[::1]:443", []notice.Kind{notice.Spot, notice.TerminateHook}}
	if actual, err := readSettings(func(name string) string { return env[name] }); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v and error %v, expected %+v", actual, err, expected)
	}
}

func TestErrorNamesEveryInvalidSetting(t *testing.T) {
	_, err := readSettings(func(name string) string { return map[string]string{"IGNORED_NOTICES": "spots"}[name] })
	for _, expected := range []string{"NODE_NAME", "INSTANCE_METADATA_URL", "KUBERNETES_SERVICE_HOST", `"spots"`} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got error %v, expected it to name %s", err, expected)
		}
	}
}
