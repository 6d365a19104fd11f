// The order of a run: which workloads share a cluster, and when it is warmed up.

package main

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"runtime"
	"slices"
	"time"
)

// A result holds what each product did in one workload.
type result struct {
	workload *workload
	samples  map[string][]sample
	failures map[string]error
}

// runAll runs each setup's workloads on one product and then on the other, so
// that the two sides of a ratio are measured close together.
func runAll(workloads []*workload, products []*product) []*result {
	var results []*result
	var setups []*setup
	bySetup := map[*setup][]*result{}
	for _, w := range workloads {
		r := &result{w, map[string][]sample{}, map[string]error{}}
		results = append(results, r)
		if !slices.Contains(setups, w.setup) {
			setups = append(setups, w.setup)
		}
		bySetup[w.setup] = append(bySetup[w.setup], r)
	}
	for _, s := range setups {
		for _, p := range products {
			if !s.klammOnly || p.name == klamm {
				runSetup(p, withNeeds(*s, bySetup[s]), bySetup[s])
			}
		}
	}
	return results
}

// withNeeds adds the listeners and settings that the chosen workloads ask for.
func withNeeds(s setup, results []*result) setup {
	merged := settings{}
	maps.Copy(merged, s.settings)
	for _, r := range results {
		maps.Copy(merged, r.workload.settings)
		s.tls = s.tls || r.workload.tls
	}
	s.settings = merged
	return s
}

func runSetup(p *product, s setup, results []*result) {
	var c *cluster
	for _, r := range results {
		w, started := r.workload, time.Now()
		var err error
		if c == nil {
			c, err = prepare(p, s)
		}
		if err == nil {
			runtime.GC()
			r.samples[p.name], err = w.run(c)
		}
		if err == nil && !s.cold {
			err = c.deleteTopics()
		}
		if err != nil {
			err = fmt.Errorf("%w%s", err, c.exits())
			log.Printf("%s %s FAILED: %v", p.name, w.name, err)
			r.failures[p.name] = err
			delete(r.samples, p.name)
			// Whatever went wrong must not colour the next workload.
			c.close()
			c = nil
			continue
		}
		log.Printf("%s %s (%.0f s): %s", p.name, w.name, time.Since(started).Seconds(), r.summary(p.name))
	}
	if c != nil {
		c.close()
	}
}

// prepare returns a cluster even on failure, for the caller to close.
func prepare(p *product, s setup) (*cluster, error) {
	c := &cluster{product: p, setup: s}
	if err := c.configure(); err != nil || s.cold {
		return c, err
	}
	if err := errors.Join(c.start(), c.connectAdmin()); err != nil {
		return c, err
	}
	for _, n := range c.nodes {
		log.Printf("%s node %d: pid %d, %s", p.name, n.id, n.process.pid(), n.address)
	}
	if !p.compiles {
		return c, nil
	}
	if err := warmUp(c); err != nil {
		return c, fmt.Errorf("warm-up: %w", err)
	}
	return c, c.deleteTopics()
}

// warmUp shows the JIT compiler every request path at once, so that it need
// not throw away its code when the workload changes.
func warmUp(c *cluster) error {
	// Several nodes have as many compilers to feed from the same cores.
	length := options.warmUp * time.Duration(min(2, len(c.nodes)))
	log.Printf("%s warms up for %s", c.product.name, length)
	l := newLoad(c)
	for _, start := range []starter{
		produce{producers: 2, partitions: 2, batch: oneRecord, acks: acksLeader}.start,
		produce{producers: 1, partitions: 12, keyed: true, batch: keyedBatch, acks: acksAll}.start,
		commits{clients: 3}.start,
		transactions{clients: 6}.start,
		tail{rate: 1000, acks: acksAll}.start,
	} {
		if err := start(l.beside()); err != nil {
			return l.abandon(err)
		}
	}
	takeBack := l.lendCompilerACore()
	l.wait(length)
	takeBack()
	return l.finish()
}
