// A running load: its workers, the work that they count and the checks at its end.

package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A starter sets a load's workers going.
type starter func(*load) error

type load struct {
	*crew
	// done counts work that the broker has confirmed.
	done atomic.Int64

	mutex     sync.Mutex
	latencies []time.Duration
}

// A crew is the workers of loads that start, fail and end together.
type crew struct {
	cluster *cluster
	// ctx ends at the first failure, and not before the checks have run.
	ctx      context.Context
	fail     context.CancelCauseFunc
	stopping atomic.Bool
	workers  sync.WaitGroup
	checks   []func() error
	clients  []*kgo.Client
}

func newLoad(c *cluster) *load {
	ctx, fail := context.WithCancelCause(context.Background())
	return &load{crew: &crew{cluster: c, ctx: ctx, fail: fail}}
}

// beside is a load that runs with this one and counts its own work.
func (l *load) beside() *load { return &load{crew: l.crew} }

// running tells workers whether to begin more work. They finish what they have begun.
func (c *crew) running() bool { return !c.stopping.Load() && c.ctx.Err() == nil }

func (c *crew) spawn(worker func() error) {
	c.workers.Go(func() { c.report(worker()) })
}

// report fails the load, unless err is nil.
func (c *crew) report(err error) {
	if err != nil {
		c.fail(err)
	}
}

// check adds a test to run once the workers have ended.
func (c *crew) check(test func() error) { c.checks = append(c.checks, test) }

// newClient makes a client that is closed with the load.
func (c *crew) newClient(extra ...kgo.Opt) (*kgo.Client, error) {
	client, err := c.cluster.newClient(extra...)
	if err == nil {
		c.clients = append(c.clients, client)
	}
	return client, err
}

// connect makes a raw connection that is closed with the load.
func (c *crew) connect(n *node, encrypted bool) (*connection, error) {
	address, config := n.address, c.cluster.clientTLS
	if encrypted {
		address = n.tlsAddress
	} else {
		config = nil
	}
	conn, err := dial(address, config)
	if err == nil {
		context.AfterFunc(c.ctx, conn.close)
	}
	return conn, err
}

// wait returns early if the load fails.
func (c *crew) wait(duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-c.ctx.Done():
	}
}

// await waits for something that the workers bring about.
func (c *crew) await(what string, condition func() bool) error {
	err := c.cluster.eventually(what, func() error {
		if condition() || c.ctx.Err() != nil {
			return nil
		}
		return errors.New("it did not happen")
	})
	return errors.Join(err, context.Cause(c.ctx))
}

// finish stops the workers, runs the checks and returns the first failure.
func (c *crew) finish() error {
	c.stopping.Store(true)
	timeout := time.AfterFunc(patience, func() { c.fail(errors.New("requests were left unanswered")) })
	closeClients := sync.OnceFunc(func() {
		var closing sync.WaitGroup
		for _, client := range c.clients {
			closing.Go(client.Close)
		}
		closing.Wait()
	})
	// An idempotent producer outlasts its context, and gives up only when closed.
	context.AfterFunc(c.ctx, closeClients)
	c.workers.Wait()
	timeout.Stop()
	for _, test := range c.checks {
		if c.ctx.Err() == nil {
			c.report(test())
		}
	}
	err := context.Cause(c.ctx)
	c.fail(nil)
	closeClients()
	return err
}

// abandon ends a load because of err.
func (c *crew) abandon(err error) error {
	c.fail(err)
	return c.finish()
}

func (l *load) observe(latency time.Duration) {
	l.mutex.Lock()
	l.latencies = append(l.latencies, latency)
	l.mutex.Unlock()
}

// takeLatencies returns those observed since the last call.
func (l *load) takeLatencies() []time.Duration {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	taken := l.latencies
	l.latencies = make([]time.Duration, 0, cap(taken))
	return taken
}
