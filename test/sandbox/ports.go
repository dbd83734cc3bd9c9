package sandbox

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
)

const loopback = "127.0.0.1"

// Ports are allocated below the ephemeral range, so that no outgoing connection
// takes one before its server starts or while it restarts.
const firstPort, portCount = 10000, 22000

var (
	portOffset = rand.N(portCount)
	portsTried atomic.Int64
)

// allocatePorts sets each of ports to an unused loopback port.
func allocatePorts(ports ...*string) error {
	for range 1000 {
		if len(ports) == 0 {
			return nil
		}
		port := strconv.Itoa(firstPort + (portOffset+int(portsTried.Add(1)))%portCount)
		listener, err := net.Listen("tcp", net.JoinHostPort(loopback, port))
		if err != nil {
			continue
		}
		if err := listener.Close(); err != nil {
			return err
		}
		*ports[0], ports = port, ports[1:]
	}
	return errors.New("found no free loopback port")
}

func formatLoopbackURL(scheme, port string) string {
	return scheme + "://" + net.JoinHostPort(loopback, port)
}
