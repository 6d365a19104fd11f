// The time and CPU that compacting one written partition takes.

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const compactionRecords, compactionKeys, compactionValueBytes = 2_000_000, 50_000, 100

// eagerCleaner keeps the cleaner's sleep out of the measured time.
var eagerCleaner = settings{"log.cleaner.backoff.ms": "100"}

func compaction(c *cluster) (sample, error) {
	t, err := c.createTopic(1, settings{"segment.bytes": fmt.Sprint(32 << 20), "min.cleanable.dirty.ratio": "0.01"}, nil)
	if err != nil {
		return nil, err
	}
	if err := writeKeys(c, t); err != nil {
		return nil, err
	}
	start := c.read()
	policy := []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}
	altered, err := c.admin.AlterTopicConfigs(context.Background(), policy, t.name)
	if err != nil || altered[0].Err != nil {
		return nil, fmt.Errorf("turning compaction on: %v %v", err, altered)
	}
	// The files tell when it is done, because asking the broker would cost it CPU.
	err = c.eventually("compaction", func() error {
		segments := c.segments(t.name)
		if size := totalSize(segments[:max(0, len(segments)-1)]); size > 2*compactionKeys*compactionValueBytes {
			return fmt.Errorf("the closed segments still hold %d bytes", size)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.sample(c.since(start), compactionRecords), checkSurvivors(c, t)
}

// writeKeys goes round the keys, so the last record of each is among the last compactionKeys.
func writeKeys(c *cluster, t *topic) error {
	l := newLoad(c)
	client, err := l.newClient(kgo.DefaultProduceTopic(t.name), kgo.ProducerBatchMaxBytes(64<<10))
	if err != nil {
		return l.abandon(err)
	}
	promise := func(_ *kgo.Record, err error) { l.report(err) }
	for offset := range uint64(compactionRecords) {
		value := make([]byte, compactionValueBytes)
		binary.BigEndian.PutUint64(value, offset%compactionKeys)
		binary.BigEndian.PutUint64(value[8:], offset)
		client.Produce(l.ctx, &kgo.Record{Key: value[:8], Value: value}, promise)
	}
	l.report(client.Flush(l.ctx))
	if err := l.finish(); err != nil {
		return err
	}
	return errors.Join(c.awaitSegments(t, compactionRecords*compactionValueBytes), syncDisk())
}

func checkSurvivors(c *cluster, t *topic) error {
	latest := 0
	return c.readBack(t, func(record *kgo.Record) (bool, error) {
		if record.Offset >= compactionRecords-compactionKeys {
			latest++
		}
		last := record.Offset == compactionRecords-1
		if last && latest != compactionKeys {
			return true, fmt.Errorf("only %d keys kept their latest record", latest)
		}
		return last, checkOrder(record)
	})
}
