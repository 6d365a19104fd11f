// The raw produce load: prebuilt requests, five in flight on each connection.

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const inFlight = 5

type produce struct {
	producers, partitions int
	// keyed producers send each leader a batch for all of its partitions in
	// every request. Others keep to one partition.
	keyed bool
	batch batchShape
	acks  int16
	tls   bool
	// pause, if set, has each producer send one request at a time, and wait so long after each.
	pause time.Duration
}

func (p produce) start(l *load) error {
	// Retention bounds the disk that a long run takes. A run of the default length rarely reaches it.
	limit := (8 << 30) / p.partitions
	configs := settings{"retention.bytes": fmt.Sprint(limit), "segment.bytes": fmt.Sprint(min(limit, 1<<30))}
	t, err := l.cluster.createTopic(p.partitions, configs, nil)
	if err != nil {
		return err
	}
	return p.send(l, t, math.MaxInt)
}

// fill creates a topic with at least the given number of records, and returns how many it has.
func (c *cluster) fill(partitions int, shape batchShape, records int) (*topic, int64, error) {
	t, err := c.createTopic(partitions, nil, nil)
	if err != nil {
		return nil, 0, err
	}
	l := newLoad(c)
	p := produce{producers: partitions, partitions: partitions, batch: shape, acks: acksAll}
	if err := p.send(l, t, records/shape.records/partitions+1); err != nil {
		return nil, 0, l.abandon(err)
	}
	l.workers.Wait()
	return t, l.done.Load(), l.finish()
}

// send starts the producers, each connection of which stops after so many requests.
func (p produce) send(l *load, t *topic, requests int) error {
	b, err := p.batch.build()
	if err != nil {
		return err
	}
	var lanes []*lane
	for i := range p.producers {
		records := b.bytes
		if p.acks == acksAll {
			if records, err = l.cluster.claim(b); err != nil {
				return err
			}
		}
		byLeader := map[*node][]int32{}
		for partition, leader := range t.leaders {
			if p.keyed || partition == i%p.partitions {
				byLeader[leader] = append(byLeader[leader], int32(partition))
			}
		}
		for leader, partitions := range byLeader {
			conn, err := l.connect(leader, p.tls)
			if err != nil {
				return err
			}
			lanes = append(lanes, newLane(conn, produceRequest(t, partitions, records, p.acks), b))
		}
	}
	for _, lane := range lanes {
		l.spawn(func() error { return lane.run(l, requests, p.pause) })
	}
	l.check(func() error { return l.cluster.endsAt(t, l.done.Load()) })
	return nil
}

// claim gives a copy of the batch a new producer id.
func (c *cluster) claim(b *batch) (claimed []byte, err error) {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.Version = 4
	err = c.eventually("a producer id", func() error {
		reply, err := callOnce[*kmsg.InitProducerIDResponse](c.nodes[0].address, request)
		if err != nil {
			return err
		}
		claimed = b.claim(reply)
		return kerr.ErrorForCode(reply.ErrorCode)
	})
	return claimed, err
}

func produceRequest(t *topic, partitions []int32, records []byte, acks int16) *kmsg.ProduceRequest {
	data := kmsg.ProduceRequestTopic{TopicID: t.id}
	for _, partition := range partitions {
		data.Partitions = append(data.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: records})
	}
	return &kmsg.ProduceRequest{Version: 13, Acks: acks, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{data}}
}

// A lane is one producer's connection to one leader.
type lane struct {
	*connection
	batch      *batch
	idempotent bool
	// frames has copies of the request, so that small ones can share a write.
	frames     []byte
	frameBytes int
	// batchesAt has the position in a frame of each batch, and crc their CRC at sequence zero.
	batchesAt []int
	crc       uint32
	// nextOffset has the lowest base offset that each partition's next reply may give.
	nextOffset     []int64
	sent, answered int
}

func newLane(conn *connection, request *kmsg.ProduceRequest, b *batch) *lane {
	frame := formatter.AppendRequest(nil, request, 0)
	partitions := request.Topics[0].Partitions
	records := partitions[0].Records
	n := &lane{
		connection: conn, batch: b, idempotent: request.Acks == acksAll,
		frames: bytes.Repeat(frame, min(inFlight, 1+(64<<10)/len(frame))), frameBytes: len(frame),
		crc: checksum(records), nextOffset: make([]int64, partitions[len(partitions)-1].Partition+1),
	}
	for position := 0; len(n.batchesAt) < len(partitions); position += len(records) {
		position += bytes.Index(frame[position:], records)
		n.batchesAt = append(n.batchesAt, position)
	}
	return n
}

func (n *lane) run(l *load, requests int, pause time.Duration) error {
	for {
		ahead := inFlight
		if pause > 0 {
			ahead = 1
			l.wait(pause)
		}
		if l.running() {
			if err := n.sendUpTo(min(n.answered+ahead, requests)); err != nil {
				return err
			}
		}
		if n.answered == n.sent {
			return nil
		}
		before := n.answered
		for more := true; more; more = n.reader.Buffered() > 0 {
			if err := n.readReply(); err != nil {
				return err
			}
		}
		l.done.Add(int64((n.answered - before) * len(n.batchesAt) * n.batch.records))
	}
}

func (n *lane) sendUpTo(requests int) error {
	for n.sent < requests {
		end := 0
		for ; n.sent < requests && end < len(n.frames); end += n.frameBytes {
			n.stamp(n.frames[end:])
			n.sent++
		}
		if _, err := n.socket.Write(n.frames[:end]); err != nil {
			return err
		}
	}
	return nil
}

func (n *lane) stamp(frame []byte) {
	binary.BigEndian.PutUint32(frame[correlationAt:], uint32(n.sent))
	if !n.idempotent {
		return
	}
	sequence := uint32(n.sent*n.batch.records) & math.MaxInt32
	crc := n.crc ^ n.batch.crcFlip(sequence)
	for _, position := range n.batchesAt {
		binary.BigEndian.PutUint32(frame[position+sequenceAt:], sequence)
		binary.BigEndian.PutUint32(frame[position+crcAt:], crc)
	}
}

// readReply checks that each batch was stored, after the one before it.
func (n *lane) readReply() error {
	n.beginReply(int32(n.answered))
	topics := n.length()
	n.take(16) // The topic id.
	if partitions := n.length(); topics != 1 || partitions != len(n.batchesAt) {
		n.fail(fmt.Errorf("a produce reply has %d topics and %d partitions", topics, partitions))
	}
	for range n.batchesAt {
		fields := n.take(30)
		partition, code := binary.BigEndian.Uint32(fields), int16(binary.BigEndian.Uint16(fields[4:]))
		offset := int64(binary.BigEndian.Uint64(fields[6:]))
		switch {
		case n.err != nil:
			return n.err
		case code != 0:
			return fmt.Errorf("producing to partition %d: %w", partition, kerr.ErrorForCode(code))
		case int(partition) >= len(n.nextOffset) || offset < n.nextOffset[partition]:
			return fmt.Errorf("a produce reply gives partition %d the offset %d, out of order", partition, offset)
		}
		n.nextOffset[partition] = offset + int64(n.batch.records)
		// Two null or empty fields for errors, and no tags.
		if rest := n.take(3); rest[0] > 1 || rest[1] > 1 || rest[2] != 0 {
			n.fail(fmt.Errorf("a successful produce reply has error details for partition %d", partition))
		}
	}
	n.answered++
	return n.endReply()
}
