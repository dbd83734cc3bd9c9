package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/setting"
)

type settings struct {
	nodeName, metadataURL, apiHost string
	kinds                          []notice.Kind
}

// readSettings returns an error that names every invalid variable.
func readSettings(getenv func(string) string) (s settings, err error) {
	getValue := func(name string) string { return setting.Trim(getenv(name)) }
	if s.nodeName = strings.ToLower(getValue("NODE_NAME")); s.nodeName == "" {
		err = errors.New("NODE_NAME is required")
	}
	s.metadataURL = strings.TrimSuffix(getValue("INSTANCE_METADATA_URL"), "/")
	if u, parseErr := url.Parse(s.metadataURL); parseErr != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		err = errors.Join(err, fmt.Errorf("INSTANCE_METADATA_URL must be a URL like http://169.254.169.254, not %q", s.metadataURL))
	}
	host := getValue("KUBERNETES_SERVICE_HOST")
	if s.apiHost = net.JoinHostPort(host, cmp.Or(getValue("KUBERNETES_SERVICE_PORT"), "443")); host == "" {
		err = errors.Join(err, errors.New("KUBERNETES_SERVICE_HOST is required; the agent runs only in a pod"))
	}
	s.kinds = slices.Sorted(maps.Keys(notice.MetadataPaths))
	for _, word := range setting.SplitList(getValue("IGNORED_NOTICES")) {
		kind := notice.Kind(strings.ToLower(word))
		if s.kinds = slices.DeleteFunc(s.kinds, func(k notice.Kind) bool { return k == kind }); notice.MetadataPaths[kind] == "" {
			err = errors.Join(err, fmt.Errorf("IGNORED_NOTICES may list spot, rebalance, maintenance and terminate-hook, not %q", word))
		}
	}
	return s, err
}
