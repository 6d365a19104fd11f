// The raw consume load: readers that fetch a filled topic from start to end, again and again.

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sort"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const backlogPartitions, backlogReaders = 8, 4

type backlog struct {
	// transactional writes the backlog in transactions and reads it with read_committed.
	transactional bool
	tls           bool
}

func (b backlog) start(l *load) (err error) {
	var t *topic
	if b.transactional {
		t, err = l.cluster.fillInTransactions(backlogPartitions, 256_000)
	} else {
		t, _, err = l.cluster.fill(backlogPartitions, batch16K, 4_000_000)
	}
	if err != nil {
		return err
	}
	readers, err := b.open(l, t, backlogReaders)
	for _, r := range readers {
		l.spawn(func() (err error) {
			for err == nil && l.running() {
				_, err = r.readPass(l)
			}
			return err
		})
	}
	// Writing the backlog back is no part of reading it.
	return errors.Join(err, syncDisk())
}

// A layout lists one partition's batches, followed by an entry for its end.
type layout []struct {
	offset, position int64
	crc              uint32
}

// open surveys a topic on one node and connects readers to it.
func (b backlog) open(l *load, t *topic, count int) (readers []*reader, err error) {
	var layouts []layout
	for range count {
		conn, err := l.connect(t.leaders[0], b.tls)
		if err != nil {
			return nil, err
		}
		for partition := len(layouts); partition < len(t.leaders); partition++ {
			surveyed, err := b.survey(conn, t, int32(partition))
			if err != nil {
				return nil, err
			}
			layouts = append(layouts, surveyed)
		}
		readers = append(readers, b.newReader(conn, t, layouts))
	}
	return readers, nil
}

// request asks for the Java consumer's default sizes, without a fetch session.
func (b backlog) request(t *topic, offset int64, partitions ...int32) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.MaxWaitMillis, request.MinBytes, request.MaxBytes = 17, -1, 500, 1, 50<<20
	if b.transactional {
		request.IsolationLevel = 1
	}
	request.Topics = []kmsg.FetchRequestTopic{{TopicID: t.id}}
	for _, partition := range partitions {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	return request
}

// survey reads a partition once, checking every batch's offset and CRC.
func (b backlog) survey(conn *connection, t *topic, partition int32) (layout, error) {
	found := make(layout, 1)
	for {
		before := found[len(found)-1].offset
		reply, err := call[*kmsg.FetchResponse](conn, b.request(t, before, partition))
		if err != nil {
			return nil, err
		}
		if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
			return nil, fmt.Errorf("a fetch reply lacks its partition: error %d", reply.ErrorCode)
		}
		data := reply.Topics[0].Partitions[0]
		for rest := data.RecordBatches; len(rest) >= batchHeaderBytes; {
			size := leaderEpochAt + int(binary.BigEndian.Uint32(rest[lengthAt:]))
			if size > len(rest) {
				break
			}
			last := &found[len(found)-1]
			last.crc = checksum(rest[:max(size, batchHeaderBytes)])
			if !found.begins(len(found)-1, rest) {
				return nil, fmt.Errorf("partition %d has a bad batch at offset %d", partition, last.offset)
			}
			records := int64(binary.BigEndian.Uint32(rest[lastOffsetDeltaAt:])) + 1
			found = append(found, layout{{offset: last.offset + records, position: last.position + int64(size)}}...)
			rest = rest[size:]
		}
		switch end := found[len(found)-1].offset; {
		case data.ErrorCode != 0 || end == before:
			return nil, fmt.Errorf("partition %d gives nothing at offset %d: error %d", partition, before, data.ErrorCode)
		case end == data.HighWatermark:
			return found, nil
		}
	}
}

// begins tells whether header is that of the batch at index.
func (l layout) begins(index int, header []byte) bool {
	return int64(binary.BigEndian.Uint64(header)) == l[index].offset && binary.BigEndian.Uint32(header[crcAt:]) == l[index].crc
}

// A reader checks the first header of each range against the layout, which
// then tells it the next offset, so it need not look at the other bytes.
type reader struct {
	*connection
	frame []byte
	sent  int32
	// For each partition: its layout, where the frame has its offset, and the index of its next batch.
	layouts   []layout
	offsetsAt []int
	next      []int
}

func (b backlog) newReader(conn *connection, t *topic, layouts []layout) *reader {
	const marker = "(offset)"
	r := &reader{connection: conn, layouts: layouts, next: make([]int, len(layouts))}
	request := b.request(t, int64(binary.BigEndian.Uint64([]byte(marker))), indexes(len(layouts))...)
	r.frame = formatter.AppendRequest(nil, request, 0)
	for position := 0; len(r.offsetsAt) < len(layouts); position += len(marker) {
		position += bytes.Index(r.frame[position:], []byte(marker))
		r.offsetsAt = append(r.offsetsAt, position)
	}
	return r
}

func indexes(count int) (all []int32) {
	for i := range int32(count) {
		all = append(all, i)
	}
	return all
}

// readPass reads every partition from its start, and tells whether it got to the end before the load stopped.
func (r *reader) readPass(l *load) (complete bool, err error) {
	clear(r.next)
	var left int64
	for _, batches := range r.layouts {
		left += batches[len(batches)-1].position
	}
	for left > 0 && l.running() {
		read, err := r.fetch()
		if err != nil {
			return false, err
		}
		left -= read
		l.done.Add(read)
	}
	return left == 0, nil
}

// fetch returns the size of the whole batches in one reply.
func (r *reader) fetch() (read int64, err error) {
	r.sent++
	binary.BigEndian.PutUint32(r.frame[correlationAt:], uint32(r.sent))
	for partition, position := range r.offsetsAt {
		binary.BigEndian.PutUint64(r.frame[position:], uint64(r.layouts[partition][r.next[partition]].offset))
	}
	if _, err := r.socket.Write(r.frame); err != nil {
		return 0, err
	}
	r.beginReply(r.sent)
	r.int32() // The throttle time.
	r.fail(kerr.ErrorForCode(r.int16()))
	r.int32() // The session.
	for range r.length() {
		r.take(16) // The topic id.
		for range r.length() {
			read += r.readPartition()
		}
		r.skipTags()
	}
	if read == 0 {
		r.fail(errors.New("a fetch of the backlog returned no whole batch"))
	}
	return read, r.endReply()
}

func (r *reader) readPartition() (read int64) {
	partition := int(r.int32())
	r.fail(kerr.ErrorForCode(r.int16()))
	highWatermark := r.int64()
	r.take(16) // The last stable and the start offset.
	for range r.length() {
		r.take(16) // An aborted transaction.
		r.skipTags()
	}
	r.int32() // The preferred replica.
	size := r.length()
	if partition < 0 || partition >= len(r.layouts) {
		r.fail(fmt.Errorf("a fetch reply has partition %d", partition))
		return 0
	}
	rest := r.layouts[partition][r.next[partition]:]
	if end := rest[len(rest)-1].offset; highWatermark != end {
		r.fail(fmt.Errorf("partition %d ends at %d, not %d", partition, highWatermark, end))
	}
	whole := sort.Search(len(rest), func(i int) bool { return rest[i].position-rest[0].position > int64(size) }) - 1
	if whole > 0 {
		if size -= batchHeaderBytes; !rest.begins(0, r.take(batchHeaderBytes)) {
			r.fail(fmt.Errorf("partition %d has another batch than before at offset %d", partition, rest[0].offset))
		}
	}
	r.skip(size)
	r.skipTags()
	r.next[partition] += whole
	return rest[whole].position - rest[0].position
}
