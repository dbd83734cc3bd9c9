//go:build !linux

package load

import (
	"errors"
	"time"
)

func readCPUTime(int) (time.Duration, error) { return 0, errors.ErrUnsupported }

func readUsage(int) (usage, error) { return usage{}, errors.ErrUnsupported }
