// Clients that each commit an offset for a group of their own, one commit at a time.

package main

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type commits struct{ clients int }

func (w commits) start(l *load) error {
	t, err := l.cluster.createTopic(1, nil, nil)
	if err != nil {
		return err
	}
	for range w.clients {
		client, err := l.newClient()
		if err != nil {
			return err
		}
		request := kmsg.NewPtrOffsetCommitRequest()
		request.Group = uniqueName("group")
		partitions := []kmsg.OffsetCommitRequestTopicPartition{kmsg.NewOffsetCommitRequestTopicPartition()}
		request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}}
		l.spawn(func() error {
			for first := true; first || l.running(); first = false {
				partitions[0].Offset++
				if err := commit(l, client, request); err != nil {
					return fmt.Errorf("committing: %w", err)
				}
			}
			return nil
		})
		l.check(func() error {
			fetched, err := l.cluster.admin.FetchOffsets(l.ctx, request.Group)
			if stored, _ := fetched.Lookup(t.name, 0); err == nil && stored.At != partitions[0].Offset {
				return fmt.Errorf("%s committed %d, but has %d", request.Group, partitions[0].Offset, stored.At)
			}
			return err
		})
	}
	return nil
}

func commit(l *load, client *kgo.Client, request *kmsg.OffsetCommitRequest) error {
	reply, err := request.RequestWith(l.ctx, client)
	if err != nil {
		return err
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return fmt.Errorf("the reply has %d topics", len(reply.Topics))
	}
	l.done.Add(1)
	return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
}
