// The longest wait for an acknowledgement when the node that leads everything is lost.

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type failover struct{ signal syscall.Signal }

func (f failover) run(c *cluster) (sample, error) {
	var victim *node
	err := c.eventually("a quorum leader", func() (err error) {
		victim, err = c.quorumLeader()
		return err
	})
	if err != nil {
		return nil, err
	}
	t, err := c.createTopic(2, nil, victim)
	if err != nil {
		return nil, err
	}
	l := newLoad(c)
	s := &stream{topic: t, rate: 500, valueBytes: 100}
	figures, err := f.interrupt(l, s, victim)
	l.report(err)
	if err := l.finish(); err != nil {
		return nil, err
	}
	if err := errors.Join(f.revive(c, victim), c.eventually("the node to catch up", c.allInSync)); err != nil {
		return nil, err
	}
	if err := c.eventually("the end offsets", func() error { return c.endsAt(t, s.sent) }); err != nil {
		return nil, err
	}
	left := s.sent
	return figures, c.readBack(t, func(record *kgo.Record) (bool, error) {
		left--
		return left == 0, checkOrder(record)
	})
}

// interrupt signals the victim under load, and measures from then until service is back.
func (f failover) interrupt(l *load, s *stream, victim *node) (sample, error) {
	var count atomic.Int64
	err := s.start(l, func(due time.Duration) {
		l.observe(now() - due)
		count.Add(1)
	}, kgo.ProduceRequestTimeout(time.Second), kgo.RequestTimeoutOverhead(time.Second))
	if err != nil {
		return nil, err
	}
	began := now()
	// flowed waits for half a second, and then until the acknowledgements have
	// caught up with the records due. One stuck partition holds the count back.
	flowed := func() error {
		const slack = 100 * time.Millisecond
		until := now() + 500*time.Millisecond
		return l.await("acknowledgements", func() bool {
			return now() > until && float64(count.Load()) >= (now()-began-slack).Seconds()*float64(s.rate)
		})
	}
	if err := flowed(); err != nil {
		return nil, err
	}
	if err := l.cluster.leadsAll(victim, s.topic); err != nil {
		return nil, err
	}
	l.takeLatencies()
	lost := victim.process
	victim.process = nil // Its end is no failure.
	if err := lost.command.Process.Signal(f.signal); err != nil {
		return nil, err
	}
	signalled := now()
	err = l.cluster.eventually("new leaders", func() error {
		time.Sleep(10 * time.Millisecond) // Asking more often would slow the election.
		return l.cluster.replaced(victim, s.topic)
	})
	elected := now() - signalled
	if err == nil && f.signal != syscall.SIGSTOP {
		err = l.await("the node to end", func() bool { return !lost.running() })
	}
	if lost.running() {
		victim.process = lost
	}
	if err != nil {
		return nil, err
	}
	if err := flowed(); err != nil {
		return nil, err
	}
	return sample{longestWait: slices.Max(l.takeLatencies()).Seconds(), electionTime: elected.Seconds()}, nil
}

// replaced checks that a surviving node names other leaders. The time to that
// is the broker's part of the wait; the rest is the client's timeouts.
func (c *cluster) replaced(victim *node, t *topic) error {
	survivor := c.nodes[int(victim.id)%len(c.nodes)]
	request := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &t.name}}}
	reply, err := callOnce[*kmsg.MetadataResponse](survivor.address, request)
	if err != nil {
		return err
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != len(t.leaders) {
		return errors.New("a Metadata reply lacks partitions")
	}
	for _, partition := range reply.Topics[0].Partitions {
		if partition.Leader < 0 || partition.Leader == victim.id {
			return fmt.Errorf("partition %d has leader %d", partition.Partition, partition.Leader)
		}
	}
	return nil
}

func (f failover) revive(c *cluster, victim *node) error {
	if f.signal == syscall.SIGSTOP {
		if err := victim.process.command.Process.Signal(syscall.SIGCONT); err != nil {
			return err
		}
	}
	return c.start()
}

func (c *cluster) quorumLeader() (*node, error) {
	request := &kmsg.DescribeQuorumRequest{Version: 1, Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}
	reply, err := callOnce[*kmsg.DescribeQuorumResponse](c.nodes[0].address, request)
	if err != nil {
		return nil, err
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return nil, fmt.Errorf("DescribeQuorum fails with error %d", reply.ErrorCode)
	}
	quorum := reply.Topics[0].Partitions[0]
	leader, err := c.node(quorum.LeaderID)
	return leader, errors.Join(kerr.ErrorForCode(quorum.ErrorCode), err)
}

// leadsAll guards against measuring the easier loss of a follower.
func (c *cluster) leadsAll(n *node, t *topic) error {
	leader, err := c.quorumLeader()
	if err = errors.Join(err, c.findLeaders(t)); err != nil {
		return err
	}
	if leader != n || slices.ContainsFunc(t.leaders, func(other *node) bool { return other != n }) {
		return errors.New("leadership moved in a healthy cluster")
	}
	return nil
}

func (c *cluster) allInSync() error {
	topics, err := c.admin.ListTopicsWithInternal(context.Background())
	for _, t := range topics {
		for _, partition := range t.Partitions {
			if len(partition.ISR) != len(c.nodes) {
				return fmt.Errorf("%s-%d has the ISR %v", t.Topic, partition.Partition, partition.ISR)
			}
		}
	}
	return err
}
