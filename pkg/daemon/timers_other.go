//go:build !linux

package daemon

func setTimerSlack() error { return nil }
