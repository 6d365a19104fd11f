// franz-go clients, and the topics that workloads create, check and delete.

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const acksLeader, acksAll int16 = 1, -1

func (c *cluster) newClient(extra ...kgo.Opt) (*kgo.Client, error) {
	var seeds []string
	for _, n := range c.nodes {
		seeds = append(seeds, n.address)
	}
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
		kgo.MetadataMinAge(50 * time.Millisecond),
		// The short backoff would use up the default count while a coordinator loads.
		kgo.RequestRetries(1000),
		kgo.DisableClientMetrics(),
	}, extra...)...)
}

// connectAdmin gives a started cluster the client that manages its topics.
func (c *cluster) connectAdmin() (err error) {
	c.client, err = c.newClient()
	c.admin = kadm.NewClient(c.client)
	return err
}

type topic struct {
	name string
	id   [16]byte
	// leaders has an entry for each partition.
	leaders []*node
}

var lastName int

// uniqueName keeps a workload clear of the topics, groups and transactions of earlier ones.
func uniqueName(prefix string) string {
	lastName++
	return fmt.Sprintf("%s%d", prefix, lastName)
}

// createTopic returns once every partition serves, with a replica on each node.
// Given a leader, that node leads them all.
func (c *cluster) createTopic(partitions int, configs settings, leader *node) (*topic, error) {
	wanted := kmsg.NewCreateTopicsRequestTopic()
	wanted.Topic, wanted.NumPartitions, wanted.ReplicationFactor = uniqueName("bench"), -1, -1
	for partition := range partitions {
		first := partition
		if leader != nil {
			first = int(leader.id) - 1
		}
		assignment := kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(partition)}
		for i := range c.nodes {
			assignment.Replicas = append(assignment.Replicas, c.nodes[(first+i)%len(c.nodes)].id)
		}
		wanted.ReplicaAssignment = append(wanted.ReplicaAssignment, assignment)
	}
	for name, value := range configs {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, wanted)
	reply, err := request.RequestWith(context.Background(), c.client)
	if err == nil {
		err = kerr.ErrorForCode(reply.Topics[0].ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("creating a topic: %w", err)
	}
	c.topics = append(c.topics, wanted.Topic)
	t := &topic{name: wanted.Topic, id: reply.Topics[0].TopicID}
	err = c.eventually("a new topic", func() error { return errors.Join(c.findLeaders(t), c.endsAt(t, 0)) })
	return t, err
}

// findLeaders fails unless every replica is in sync.
func (c *cluster) findLeaders(t *topic) error {
	details, err := c.admin.ListTopics(context.Background(), t.name)
	if err != nil {
		return err
	}
	if !details.Has(t.name) {
		return kerr.UnknownTopicOrPartition
	}
	t.leaders = nil
	for _, partition := range details[t.name].Partitions.Sorted() {
		leader, err := c.node(partition.Leader)
		if err != nil || len(partition.ISR) != len(c.nodes) {
			return fmt.Errorf("partition %d has leader %d and ISR %v", partition.Partition, partition.Leader, partition.ISR)
		}
		t.leaders = append(t.leaders, leader)
	}
	return details.Error()
}

type offsetLister func(context.Context, ...string) (kadm.ListedOffsets, error)

// sumOffsets adds up one kind of offset over a topic's partitions.
func sumOffsets(t *topic, list offsetLister) (sum int64, err error) {
	listed, err := list(context.Background(), t.name)
	if err = errors.Join(err, listed.Error()); err != nil {
		return 0, err
	}
	if len(listed[t.name]) != len(t.leaders) {
		return 0, fmt.Errorf("%d of %d partitions have offsets", len(listed[t.name]), len(t.leaders))
	}
	listed.Each(func(offset kadm.ListedOffset) { sum += offset.Offset })
	return sum, nil
}

// endsAt checks the sum of the last stable offsets, which outside transactions are the end offsets.
func (c *cluster) endsAt(t *topic, expected int64) error {
	sum, err := sumOffsets(t, c.admin.ListCommittedOffsets)
	if err == nil && sum != expected {
		err = fmt.Errorf("the end offsets add up to %d, not %d", sum, expected)
	}
	return err
}

// deleteTopics returns once the topics' segments have left the disk.
func (c *cluster) deleteTopics() error {
	if len(c.topics) == 0 {
		return nil
	}
	deleted, err := c.admin.DeleteTopics(context.Background(), c.topics...)
	if err = errors.Join(err, deleted.Error()); err != nil {
		return fmt.Errorf("deleting topics: %w", err)
	}
	for _, name := range c.topics {
		err := c.eventually("a deleted topic's files to go", func() error {
			if left := c.segments(name); len(left) > 0 {
				return fmt.Errorf("%s is still there", left[0])
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	c.topics = nil
	return syncDisk()
}

// readBack passes a topic's committed records to visit until that says that it has seen the last.
func (c *cluster) readBack(t *topic, visit func(*kgo.Record) (last bool, err error)) error {
	client, err := c.newClient(kgo.ConsumeTopics(t.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading back: %w", err)
		}
		for record := range fetches.RecordsAll() {
			if last, err := visit(record); last || err != nil {
				return err
			}
		}
	}
}
