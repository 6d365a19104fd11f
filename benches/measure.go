// Taking samples: windows of a steady load, and trials of a job that ends.

package main

import (
	"errors"
	"log"
	"os"
	"slices"
	"time"
)

// A reading is the clocks at one moment, or the difference between two moments.
type reading struct {
	wall, broker, compiler, load, stolen time.Duration
}

func (c *cluster) read() reading {
	r := reading{stolen: stolenTime()}
	if c.product.compiles {
		r.compiler = total(c, compilerTime)
	}
	r.wall, r.broker, r.load = now(), total(c, cpuTime), cpuTime(os.Getpid())
	return r
}

func (c *cluster) since(start reading) reading {
	end := c.read()
	return reading{end.wall - start.wall, end.broker - start.broker, end.compiler - start.compiler,
		end.load - start.load, end.stolen - start.stolen}
}

func (r reading) percent(cpu time.Duration) float64 { return 100 * cpu.Seconds() / r.wall.Seconds() }

// sample gives the figures of work done in the time spent.
func (c *cluster) sample(spent reading, work int64) sample {
	s := sample{
		rate: float64(work) / spent.wall.Seconds(), perCPU: float64(work) / max(spent.broker, 1).Seconds(),
		elapsed: spent.wall.Seconds(), brokerCPU: spent.broker.Seconds(),
		brokerShare: spent.percent(spent.broker), loadShare: spent.percent(spent.load),
		stolenShare: spent.percent(spent.stolen), peakResident: c.memoryMiB("VmHWM"),
	}
	if c.product.compiles {
		s[jitShare] = spent.percent(spent.compiler)
	}
	return s
}

// warm tells whether a JIT compiler, if any, took at most a twentieth of the broker's time.
func (s sample) warm() bool { return s[jitShare] <= s[brokerShare]/20 }

func (c *cluster) resetPeakMemory() (err error) {
	for _, n := range c.nodes {
		err = errors.Join(err, resetPeakMemory(n.process.pid()))
	}
	return err
}

// steady measures a load that runs until it is stopped.
func steady(start starter) runner {
	return func(c *cluster) ([]sample, error) { return measure(c, start, options.window, options.repeats) }
}

// spanning measures one window that holds a checkpoint of Klamm's, which comes
// every 10 s. A median of short windows would leave out what that costs.
func spanning(start starter) runner {
	return func(c *cluster) ([]sample, error) {
		return measure(c, start, max(11*time.Second, options.window*time.Duration(options.repeats)), 1)
	}
}

func measure(c *cluster, start starter, window time.Duration, repeats int) ([]sample, error) {
	l := newLoad(c)
	if err := errors.Join(c.resetPeakMemory(), start(l)); err != nil {
		return nil, l.abandon(err)
	}
	settle(l)
	if options.hold {
		hold(l)
	}
	var samples []sample
	var latencies [][]time.Duration
	for range repeats {
		l.takeLatencies()
		samples, latencies = append(samples, l.watch(window)), append(latencies, l.takeLatencies())
	}
	if err := l.finish(); err != nil {
		return nil, err
	}
	if median(samples, rate) == 0 {
		return nil, errors.New("no work was done while measuring")
	}
	// Sorting has waited until now, when it delays no record.
	for i, observed := range latencies {
		if slices.Sort(observed); len(observed) > 0 {
			samples[i][p50] = observed[len(observed)/2].Seconds() * 1000
			samples[i][p99] = observed[len(observed)*99/100].Seconds() * 1000
		}
	}
	return samples, nil
}

func (l *load) watch(window time.Duration) sample {
	start, before := l.cluster.read(), l.done.Load()
	l.wait(window)
	return l.cluster.sample(l.cluster.since(start), l.done.Load()-before)
}

// settle is a workload's own warm-up: a second after the first work is done,
// and longer while the broker is not warm.
func settle(l *load) {
	l.report(l.await("the first reply", func() bool { return l.done.Load() > 0 }))
	defer l.lendCompilerACore()()
	for started := now(); ; {
		s := l.watch(min(time.Second, options.window))
		if s.warm() || now()-started >= options.settle || !l.running() {
			return
		}
	}
}

// lendCompilerACore moves a JIT compiler to the load's core until the returned
// function is called. Beside a saturated broker it would get a fifth of a core,
// and Kafka would take minutes to reach full speed.
func (l *load) lendCompilerACore() (takeBack func()) {
	move := func(cores []int) {
		for _, n := range l.cluster.nodes {
			l.report(pin(cores, compilerThreads(n.process.pid())...))
		}
	}
	move(l.cluster.loadCores)
	return func() { move(l.cluster.brokerCores) }
}

func hold(l *load) {
	log.Printf("holding the load; try: perf record -g -p %d -- sleep 5", l.cluster.nodes[0].process.pid())
	for started := now(); l.running() && now()-started < 10*time.Minute; {
		l.takeLatencies()
		s := l.watch(options.window)
		log.Printf("%s a second, %s a broker CPU second, broker %.0f%%, load %.0f%%",
			format(s[rate], ""), format(s[perCPU], ""), s[brokerShare], s[loadShare])
	}
}

type trial func(*cluster) (sample, error)

// trials repeats a job that ends by itself, but starts no repeat after the
// time that a steady workload gets. A job that takes half a minute runs once.
func trials(run trial) runner {
	return func(c *cluster) (samples []sample, err error) {
		budget := now() + options.window*time.Duration(options.repeats)
		for len(samples) == 0 || len(samples) < options.repeats && now() < budget {
			s, err := run(c)
			if err == nil {
				err = c.deleteTopics()
			}
			if err != nil {
				return nil, err
			}
			samples = append(samples, s)
		}
		return samples, nil
	}
}

// warmTrials first gives a JIT compiler trials that do not count.
func warmTrials(run trial) runner {
	return func(c *cluster) ([]sample, error) {
		for deadline := now() + options.settle; c.product.compiles && now() < deadline; {
			if s, err := run(c); err != nil {
				return nil, err
			} else if s.warm() {
				break
			}
		}
		if err := errors.Join(c.deleteTopics(), c.resetPeakMemory()); err != nil {
			return nil, err
		}
		return trials(run)(c)
	}
}
