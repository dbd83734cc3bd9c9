package sandbox

import (
	"cmp"
	"fmt"
	"maps"
)

// StartDaemon starts a daemon and waits until it is ready. The daemons of a
// scope are replicas: they share its queue and lease.
func (s *Scope) StartDaemon(config DaemonConfig) *Daemon {
	s.T.Helper()
	d := s.NewDaemon(config)
	s.RequireNoError(d.Start())
	s.RequireNoError(d.WaitForReady(s.T.Context()))
	return d
}

// StartLeader starts a daemon and waits until it holds the lease.
func (s *Scope) StartLeader(config DaemonConfig) *Daemon {
	s.T.Helper()
	d := s.StartDaemon(config)
	s.RequireNoError(d.WaitForLeadership(s.T.Context()))
	return d
}

// NewDaemon prepares a daemon but does not start it. When the test ends the
// daemon is killed and, if the test failed, its log is printed. A test that sets
// InCluster is skipped on a host that does not support it.
//
// An in-cluster daemon has no NamespaceFile, so it uses the lease in kube-system,
// where the scope's account has no permissions. Either write that file, or use an
// account in kube-system and run no other such test in parallel.
func (s *Scope) NewDaemon(config DaemonConfig) *Daemon {
	s.T.Helper()
	if config.InCluster {
		if err := CheckInClusterSupport(); err != nil {
			s.T.Skip(err)
		}
	}
	if config.Account == nil {
		config.Account = s.getDefaultAccount()
	}
	config.AWSEndpoint = cmp.Or(config.AWSEndpoint, s.AWS.URL)
	config.QueueURL = cmp.Or(config.QueueURL, s.Queue.URL)
	env := map[string]string{"NODE_SELECTOR": s.GetNodeSelector()}
	maps.Copy(env, config.Env)
	config.Env = env

	d := s.Must(s.Sandbox.NewDaemon(s.T.Context(), config))
	s.killAtCleanup(d)
	return d
}

func (s *Scope) killAtCleanup(d *Daemon) {
	s.T.Cleanup(func() {
		s.RequireNoError(d.Kill())
		if logs := d.GetLogs(); s.T.Failed() && logs != "" {
			s.T.Logf("log of %s:\n%s", d.GetPodName(), getLastLines([]byte(logs), 200))
		}
	})
}

// GetMetric scrapes a daemon and returns Metrics.Sum.
func (s *Scope) GetMetric(d *Daemon, name string, labels ...string) float64 {
	s.T.Helper()
	metrics := s.Must(d.ScrapeMetrics(s.T.Context()))
	return metrics.Sum(name, labels...)
}

// WaitForMetric waits until GetMetric returns expected.
func (s *Scope) WaitForMetric(d *Daemon, expected float64, name string, labels ...string) {
	s.T.Helper()
	s.WaitUntil(fmt.Sprintf("%s%v is %v", name, labels, expected), func() bool { return s.GetMetric(d, name, labels...) == expected })
}

// WaitForPositiveMetric waits until GetMetric returns more than zero.
func (s *Scope) WaitForPositiveMetric(d *Daemon, name string, labels ...string) {
	s.T.Helper()
	s.WaitUntil(fmt.Sprintf("%s%v is positive", name, labels), func() bool { return s.GetMetric(d, name, labels...) > 0 })
}

// WaitForNoticeCount waits until d has counted exactly count notices with outcome.
func (s *Scope) WaitForNoticeCount(d *Daemon, outcome string, count int) {
	s.T.Helper()
	s.WaitForMetric(d, float64(count), "spotdrain_notices_total", "outcome="+outcome)
}
