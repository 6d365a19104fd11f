// What a broker costs before any traffic: the first start, and many partitions that sit idle.

package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func firstStart(c *cluster) ([]sample, error) {
	return trials(func(c *cluster) (sample, error) {
		n := c.nodes[0]
		if n.process != nil {
			n.kill()
			if err := c.wipe(n); err != nil {
				return nil, err
			}
		}
		started := now()
		if err := c.start(); err != nil {
			return nil, err
		}
		took := now() - started
		time.Sleep(time.Second)
		return sample{startTime: took.Seconds() * 1000, resident: c.memoryMiB("VmRSS")}, nil
	})(c)
}

// topicPartitions stays under the number of partitions that Kafka's controller creates in one request.
const topicPartitions = 1000

// manyPartitions gives each partition one batch, lets the broker idle, and then kills it.
func manyPartitions(count int) runner {
	return func(c *cluster) ([]sample, error) {
		if err := c.start(); err != nil {
			return nil, err
		}
		started := now()
		topics, err := createAndFill(c, count/topicPartitions)
		if err != nil {
			return nil, err
		}
		s := sample{fillTime: (now() - started).Seconds()}
		s[idleCPU] = idle(c)
		s[resident], s[peakResident] = c.memoryMiB("VmRSS"), c.memoryMiB("VmHWM")

		if c.exits() != "" {
			return nil, errors.New("the broker ended while idle")
		}
		c.nodes[0].kill()
		started = now()
		if err := c.start(); err != nil {
			return nil, err
		}
		for _, t := range topics {
			if err := c.eventually("the partitions to serve again", func() error { return holdsOneBatch(c, t) }); err != nil {
				return nil, err
			}
		}
		s[recoveryTime] = (now() - started).Seconds()
		return []sample{s}, nil
	}
}

func createAndFill(c *cluster, count int) (topics []*topic, err error) {
	address := c.nodes[0].address
	for range count {
		request := kmsg.NewPtrCreateTopicsRequest()
		request.Version, request.TimeoutMillis = 7, int32(patience.Milliseconds())
		request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: uniqueName("bench"), NumPartitions: topicPartitions, ReplicationFactor: 1}}
		reply, err := callOnce[*kmsg.CreateTopicsResponse](address, request)
		if err == nil {
			err = kerr.ErrorForCode(reply.Topics[0].ErrorCode)
		}
		if err != nil {
			return nil, fmt.Errorf("creating a topic: %w", err)
		}
		topics = append(topics, &topic{name: reply.Topics[0].Topic, id: reply.Topics[0].TopicID})
	}
	b, err := keyedBatch.build()
	if err != nil {
		return nil, err
	}
	records, err := c.claim(b)
	if err != nil {
		return nil, err
	}
	for _, t := range topics {
		pending := indexes(topicPartitions)
		err := c.eventually("the new partitions", func() error {
			// One partition is probe enough while the broker is still creating them.
			for _, count := range []int{1, topicPartitions} {
				request := produceRequest(t, pending[max(0, len(pending)-count):], records, acksAll)
				if err := produceOnce(address, request, &pending); err != nil || len(pending) == 0 {
					return err
				}
			}
			return fmt.Errorf("%d partitions got no answer", len(pending))
		})
		if err != nil {
			return nil, err
		}
	}
	return topics, nil
}

// produceOnce removes from pending the partitions that took their batch.
func produceOnce(address string, request *kmsg.ProduceRequest, pending *[]int32) error {
	reply, err := callOnce[*kmsg.ProduceResponse](address, request)
	if err != nil {
		return err
	}
	stored := map[int32]bool{}
	for _, t := range reply.Topics {
		for _, partition := range t.Partitions {
			if stored[partition.Partition] = partition.ErrorCode == 0; partition.ErrorCode != 0 {
				err = kerr.ErrorForCode(partition.ErrorCode)
			}
		}
	}
	*pending = slices.DeleteFunc(*pending, func(partition int32) bool { return stored[partition] })
	return err
}

// idle returns the broker's share of a core, after giving work left over from the writes time to end.
func idle(c *cluster) float64 {
	share := func(window time.Duration) float64 {
		start := c.read()
		time.Sleep(window)
		spent := c.since(start)
		return spent.percent(spent.broker)
	}
	// One quiet second may be only a wait for the disk.
	for quiet, deadline := 0, now()+patience; quiet < 3 && now() < deadline; {
		if quiet++; share(time.Second) > 5 {
			quiet = 0
		}
	}
	return share(options.window)
}

// holdsOneBatch reads every partition's batch back.
func holdsOneBatch(c *cluster, t *topic) error {
	request := backlog{}.request(t, 0, indexes(topicPartitions)...)
	reply, err := callOnce[*kmsg.FetchResponse](c.nodes[0].address, request)
	if err != nil {
		return err
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != topicPartitions {
		return errors.New("a fetch reply lacks partitions")
	}
	for _, partition := range reply.Topics[0].Partitions {
		batch := partition.RecordBatches
		if partition.ErrorCode != 0 || partition.HighWatermark != int64(keyedBatch.records) {
			return fmt.Errorf("%s-%d ends at %d, with error %d", t.name, partition.Partition, partition.HighWatermark, partition.ErrorCode)
		}
		if len(batch) < batchHeaderBytes || binary.BigEndian.Uint32(batch[crcAt:]) != checksum(batch) {
			return fmt.Errorf("%s-%d gives a bad batch", t.name, partition.Partition)
		}
	}
	return nil
}
