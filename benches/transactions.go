// Transactional producers: the steady load, and a backlog with aborted transactions in it.

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

type transactions struct{ clients int }

func (w transactions) start(l *load) error {
	const partitions = 8
	t, err := l.cluster.createTopic(partitions, nil, nil)
	if err != nil {
		return err
	}
	value := make([]byte, 100)
	for i := range int32(w.clients) {
		client, err := l.newClient(kgo.TransactionalID(uniqueName("transaction")), kgo.DefaultProduceTopic(t.name))
		if err != nil {
			return err
		}
		l.spawn(func() error {
			for l.running() {
				first := &kgo.Record{Partition: i % partitions, Value: value}
				second := &kgo.Record{Partition: (i + 1) % partitions, Value: value}
				if err := transact(l.ctx, client, kgo.TryCommit, first, second); err != nil {
					return err
				}
				l.done.Add(1)
			}
			return nil
		})
	}
	// Each transaction leaves a record and a marker in two partitions.
	l.check(func() error { return l.cluster.awaitMarkers(t, 4*l.done.Load()) })
	return nil
}

func transact(ctx context.Context, client *kgo.Client, outcome kgo.TransactionEndTry, records ...*kgo.Record) error {
	err := client.BeginTransaction()
	if err == nil {
		err = client.ProduceSync(ctx, records...).FirstErr()
	}
	if err == nil {
		err = client.EndTransaction(ctx, outcome)
	}
	if err != nil {
		return fmt.Errorf("in a transaction: %w", err)
	}
	return nil
}

// awaitMarkers allows for markers being written after the reply to EndTxn.
func (c *cluster) awaitMarkers(t *topic, end int64) error {
	return c.eventually("the last markers", func() error { return c.endsAt(t, end) })
}

// fillInTransactions writes 1 KB records in transactions of a thousand, aborts
// every tenth, and checks that a read_committed consumer sees only the others.
func (c *cluster) fillInTransactions(partitions int32, count int) (*topic, error) {
	t, err := c.createTopic(int(partitions), nil, nil)
	if err != nil {
		return nil, err
	}
	client, err := c.newClient(kgo.TransactionalID(uniqueName("transaction")), kgo.DefaultProduceTopic(t.name),
		kgo.ProducerBatchMaxBytes(16<<10))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	kept, aborted := bytes.Repeat([]byte("c"), 1000), bytes.Repeat([]byte("a"), 1000)
	records := make([]*kgo.Record, 1000)
	var committed, end int64
	for i := range count / len(records) {
		outcome, value := kgo.TryAbort, aborted
		if i%10 != 5 {
			outcome, value = kgo.TryCommit, kept
			committed += int64(len(records))
		}
		for j := range records {
			records[j] = &kgo.Record{Partition: int32(j) % partitions, Value: value}
		}
		if err := transact(context.Background(), client, outcome, records...); err != nil {
			return nil, err
		}
		end += int64(len(records)) + int64(partitions)
	}
	if err := c.awaitMarkers(t, end); err != nil {
		return nil, err
	}
	return t, c.readBack(t, func(record *kgo.Record) (bool, error) {
		if !bytes.Equal(record.Value, kept) {
			return false, errors.New("read_committed returned an aborted record")
		}
		committed--
		return committed == 0, nil
	})
}
