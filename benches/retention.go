// A long run: tailing consumers while retention deletes and a reader drains a backlog from the disk.

package main

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

func retention(c *cluster) ([]sample, error) {
	var memory []float64
	var drained float64
	samples, err := measure(c, func(l *load) error {
		if err := drainCold(l.beside(), &drained); err != nil {
			return err
		}
		if err := tailWithRetention(l); err != nil {
			return err
		}
		l.spawn(func() error {
			for ; l.running(); l.wait(min(time.Second, options.soak/10)) {
				memory = append(memory, c.memoryMiB("VmRSS"))
			}
			return nil
		})
		return nil
	}, options.soak, 1)
	if err != nil {
		return nil, err
	}
	third := max(1, len(memory)/3)
	samples[0][memoryGrowth] = slices.Max(memory[len(memory)-third:]) / slices.Max(memory[:third])
	samples[0][drainRate] = drained
	return samples, nil
}

func tailWithRetention(l *load) error {
	c := l.cluster
	w := tail{rate: 20_000, valueBytes: 1000, acks: acksAll, groups: 2}
	// A tenth of what is written stays, however long the run.
	keep := max(2<<20, int(options.soak.Seconds())*w.rate*w.valueBytes/10/tailPartitions)
	t, err := c.createTopic(tailPartitions, settings{"retention.bytes": fmt.Sprint(keep), "segment.bytes": fmt.Sprint(keep / 2)}, nil)
	if err != nil {
		return err
	}
	l.check(func() error {
		deleted, err := sumOffsets(t, c.admin.ListStartOffsets)
		if err == nil && deleted == 0 {
			err = errors.New("retention deleted nothing; --soak must span a few checks of 5 s")
		}
		return err
	})
	return w.follow(l, t)
}

// drainCold reads a backlog over and over, dropping it from the page cache before each pass.
func drainCold(l *load, megabytesPerSecond *float64) error {
	c := l.cluster
	// 2 GB, or less for a run too short to read that.
	records := min(20_000_000, int(options.soak.Seconds())*200_000)
	t, _, err := c.fill(backlogPartitions, batch16K, records)
	if err != nil {
		return err
	}
	if err := c.awaitSegments(t, int64(records*batch16K.valueBytes)); err != nil {
		return err
	}
	readers, err := backlog{}.open(l, t, 1)
	if err != nil {
		return err
	}
	l.spawn(func() error {
		started, drained := now(), false
		for l.running() {
			if err := evict(c.segments(t.name)); err != nil {
				return err
			}
			complete, err := readers[0].readPass(l)
			if err != nil {
				return err
			}
			drained = drained || complete
		}
		if !drained {
			return errors.New("the backlog never drained")
		}
		*megabytesPerSecond = float64(l.done.Load()) / 1e6 / (now() - started).Seconds()
		return nil
	})
	return nil
}
