// The time from 100 members starting until each owns ten partitions that no other does.

package main

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const rebalanceMembers, rebalancePartitions = 100, 1000

// quickHeartbeats keeps the wait for the next heartbeat from hiding the coordinator's work.
var quickHeartbeats = settings{
	"group.consumer.heartbeat.interval.ms":     "200",
	"group.consumer.min.heartbeat.interval.ms": "200",
}

type rebalance struct {
	// serverSide picks the KIP-848 protocol over the classic one with the cooperative sticky assignor.
	serverSide bool
}

func (r rebalance) run(c *cluster) (sample, error) {
	t, err := c.createTopic(rebalancePartitions, nil, nil)
	if err != nil {
		return nil, err
	}
	l, group := newLoad(c), uniqueName("group")
	var shares ownership
	start := c.read()
	for member := range rebalanceMembers {
		choices := []kgo.Opt{
			kgo.ConsumerGroup(group), kgo.ConsumeTopics(t.name), kgo.HeartbeatInterval(200 * time.Millisecond),
			kgo.DisableAutoCommit(), kgo.OnPartitionsAssigned(shares.change(member, 1)),
			kgo.OnPartitionsRevoked(shares.change(member, -1)), kgo.OnPartitionsLost(shares.change(member, -1)),
		}
		if r.serverSide {
			choices = append(choices, kgo.ServerSideBalancer())
		}
		client, err := l.newClient(choices...)
		if err != nil {
			return nil, l.abandon(err)
		}
		client.PauseFetchTopics(t.name)
	}
	l.report(l.await("an even assignment", shares.even))
	return c.sample(c.since(start), 1), l.finish()
}

type ownership struct {
	sync.Mutex
	owners [rebalancePartitions]int
	owned  [rebalanceMembers]int
}

func (o *ownership) change(member, by int) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
		o.Lock()
		defer o.Unlock()
		for _, partitions := range topics {
			for _, partition := range partitions {
				o.owners[partition] += by
				o.owned[member] += by
			}
		}
	}
}

func (o *ownership) even() bool {
	o.Lock()
	defer o.Unlock()
	for partition, owners := range o.owners {
		if owners != 1 || o.owned[partition%rebalanceMembers] != rebalancePartitions/rebalanceMembers {
			return false
		}
	}
	return true
}
