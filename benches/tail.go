// Latency from a paced producer to consumers at the end of the log.

package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const tailPartitions = 6

type tail struct {
	rate int
	acks int16
	// groups is the number of consumer groups, of one member each. Without any, one plain consumer reads.
	groups int
	// valueBytes is 100 unless set.
	valueBytes int
	// beside is other traffic, which is not counted.
	beside *produce
}

func (w tail) start(l *load) error {
	if w.beside != nil {
		if err := w.beside.start(l.beside()); err != nil {
			return err
		}
	}
	t, err := l.cluster.createTopic(tailPartitions, nil, nil)
	if err != nil {
		return err
	}
	return w.follow(l, t)
}

// follow counts deliveries as the load's work, and returns once every consumer has had one.
func (w tail) follow(l *load, t *topic) error {
	received := make([]atomic.Int64, max(1, w.groups))
	for i := range received {
		choices := []kgo.Opt{kgo.ConsumeTopics(t.name)}
		if w.groups > 0 {
			choices = append(choices, kgo.ConsumerGroup(uniqueName("group")))
		}
		client, err := l.newClient(choices...)
		if err != nil {
			return err
		}
		// Not a worker: it reads on until the check below has seen the last record arrive.
		go func() { l.report(consume(l, client, &received[i])) }()
	}
	allHave := func(count int64) bool {
		for i := range received {
			if received[i].Load() < count {
				return false
			}
		}
		return true
	}
	s := &stream{topic: t, rate: w.rate, valueBytes: cmp.Or(w.valueBytes, 100)}
	var choices []kgo.Opt
	if w.acks == acksLeader {
		choices = []kgo.Opt{kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(inFlight)}
	}
	if err := s.start(l, func(time.Duration) {}, choices...); err != nil {
		return err
	}
	l.check(func() error {
		return errors.Join(l.cluster.endsAt(t, s.sent), l.await("the last delivery", func() bool { return allHave(s.sent) }))
	})
	return l.await("the first delivery", func() bool { return allHave(1) })
}

func consume(l *load, client *kgo.Client, received *atomic.Int64) error {
	for {
		fetches := client.PollFetches(l.ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("consuming: %w", err)
		}
		arrived := now()
		for record := range fetches.RecordsAll() {
			if err := checkOrder(record); err != nil {
				return err
			}
			l.observe(arrived - dueAt(record))
		}
		l.done.Add(int64(fetches.NumRecords()))
		received.Add(int64(fetches.NumRecords()))
	}
}

// A stream is paced records, dealt to the partitions in turn. Each holds the
// time at which it was due and the offset that it should get.
type stream struct {
	topic            *topic
	rate, valueBytes int
	// sent is valid once the workers have ended.
	sent int64
}

// start calls acknowledged with the time at which the record was due.
func (s *stream) start(l *load, acknowledged func(due time.Duration), choices ...kgo.Opt) error {
	client, err := l.newClient(append(choices, kgo.DefaultProduceTopic(s.topic.name))...)
	if err != nil {
		return err
	}
	promise := func(record *kgo.Record, err error) {
		if err != nil {
			l.fail(fmt.Errorf("producing: %w", err))
			return
		}
		acknowledged(dueAt(record))
	}
	partitions := int64(len(s.topic.leaders))
	l.spawn(func() error {
		err := pace(l, s.rate, func(due time.Duration) {
			value := make([]byte, s.valueBytes)
			binary.BigEndian.PutUint64(value, uint64(due))
			binary.BigEndian.PutUint64(value[8:], uint64(s.sent/partitions))
			client.Produce(l.ctx, &kgo.Record{Partition: int32(s.sent % partitions), Value: value}, promise)
			s.sent++
		})
		return errors.Join(err, client.Flush(l.ctx))
	})
	return nil
}

func dueAt(record *kgo.Record) time.Duration {
	return time.Duration(binary.BigEndian.Uint64(record.Value))
}

// checkOrder fails at the first record after one that was lost, doubled or moved.
func checkOrder(record *kgo.Record) error {
	if len(record.Value) < 16 || int64(binary.BigEndian.Uint64(record.Value[8:])) != record.Offset {
		return fmt.Errorf("partition %d has the wrong record at offset %d", record.Partition, record.Offset)
	}
	return nil
}
