// Clients that each send one request at a time, for which the broker has nothing to do.
// What these cost is the least that a commit can.

package main

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type roundTrips struct{ clients int }

func (w roundTrips) start(l *load) error {
	for range w.clients {
		client, err := l.newClient()
		if err != nil {
			return err
		}
		broker := client.Broker(int(l.cluster.nodes[0].id))
		// It names no partitions, so even the reply is empty.
		request := kmsg.NewPtrOffsetForLeaderEpochRequest()
		l.spawn(func() error {
			for l.running() {
				reply, err := request.RequestWith(l.ctx, broker)
				if err != nil {
					return err
				}
				if len(reply.Topics) > 0 {
					return errors.New("the reply to an empty request names topics")
				}
				l.done.Add(1)
			}
			return nil
		})
	}
	return nil
}
