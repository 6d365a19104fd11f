// Record batches that are built once and then restamped for each request.

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Positions in a batch's header.
const (
	lengthAt          = 8
	leaderEpochAt     = 12
	crcAt             = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	producerIDAt      = 43
	producerEpochAt   = 51
	sequenceAt        = 53
	batchHeaderBytes  = 61
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(batch []byte) uint32 { return crc32.Checksum(batch[attributesAt:], castagnoli) }

type batchShape struct {
	records, keyBytes, valueBytes int
	// json makes values that compress like real events, in place of random letters.
	json  bool
	codec kgo.CompressionCodec
}

// A batch has no producer until one claims a copy.
type batch struct {
	bytes   []byte
	records int
	// crcFlips has, for each byte of the sequence and each of its values, the
	// CRC bits that it flips. A CRC is linear, so a new sequence costs four
	// lookups in place of a pass over the batch.
	crcFlips [4][256]uint32
}

func (shape batchShape) build() (*batch, error) {
	random := rand.New(rand.NewPCG(1, 2))
	var records []byte
	for i := range shape.records {
		record := kmsg.Record{OffsetDelta: int32(i), Value: letters(random, shape.valueBytes)}
		if shape.json {
			record.Value = event(random, shape.valueBytes)
		}
		if shape.keyBytes > 0 {
			record.Key = letters(random, shape.keyBytes)
		}
		// The length leaves itself out, and takes one byte while it is zero.
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		records = record.AppendTo(records)
	}
	compressor, err := kgo.DefaultCompressor(shape.codec)
	if err != nil {
		return nil, err
	}
	codec := kgo.CodecNone
	if compressor != nil {
		records, codec = compressor.Compress(new(bytes.Buffer), records)
	}
	timestamp := time.Now().UnixMilli()
	header := kmsg.RecordBatch{
		Length: int32(batchHeaderBytes - leaderEpochAt + len(records)), PartitionLeaderEpoch: -1, Magic: 2,
		Attributes: int16(codec), LastOffsetDelta: int32(shape.records - 1),
		FirstTimestamp: timestamp, MaxTimestamp: timestamp,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(shape.records), Records: records,
	}
	b := &batch{bytes: header.AppendTo(nil), records: shape.records}
	binary.BigEndian.PutUint32(b.bytes[crcAt:], checksum(b.bytes))
	b.findCRCFlips()
	return b, nil
}

func (b *batch) findCRCFlips() {
	original := checksum(b.bytes)
	for position := range b.crcFlips {
		flips := &b.crcFlips[position]
		for value := uint8(1); value != 0; value++ {
			if lowest := uint8(1) << bits.TrailingZeros8(value); lowest != value {
				flips[value] = flips[lowest] ^ flips[value^lowest]
				continue
			}
			b.bytes[sequenceAt+position] ^= value
			flips[value] = checksum(b.bytes) ^ original
			b.bytes[sequenceAt+position] ^= value
		}
	}
}

// claim returns a copy from an idempotent producer, at sequence zero.
func (b *batch) claim(producer *kmsg.InitProducerIDResponse) []byte {
	claimed := slices.Clone(b.bytes)
	binary.BigEndian.PutUint64(claimed[producerIDAt:], uint64(producer.ProducerID))
	binary.BigEndian.PutUint16(claimed[producerEpochAt:], uint16(producer.ProducerEpoch))
	binary.BigEndian.PutUint32(claimed[sequenceAt:], 0)
	binary.BigEndian.PutUint32(claimed[crcAt:], checksum(claimed))
	return claimed
}

// crcFlip is what to XOR into a claimed copy's CRC to move it from sequence zero.
func (b *batch) crcFlip(sequence uint32) uint32 {
	f := &b.crcFlips
	return f[0][byte(sequence>>24)] ^ f[1][byte(sequence>>16)] ^ f[2][byte(sequence>>8)] ^ f[3][byte(sequence)]
}

func letters(random *rand.Rand, count int) []byte {
	text := make([]byte, count)
	for i := range text {
		text[i] = byte('A' + random.IntN(26))
	}
	return text
}

// event is a JSON object of exactly size bytes, with repeated names and varied values.
func event(random *rand.Rand, size int) []byte {
	words := []string{"checkout", "search", "view", "basket", "refund", "login", "review", "delivery"}
	word := func() string { return words[random.IntN(len(words))] }
	text := fmt.Appendf(nil, `{"id":"%016x","user":%d,"action":%q,"items":[`, random.Uint64(), random.IntN(1e6), word())
	for len(text) < size-90 {
		text = fmt.Appendf(text, `{"sku":%d,"source":%q,"price":%.2f,"count":%d},`,
			random.IntN(1e5), word(), 100*random.Float64(), 1+random.IntN(5))
	}
	text = append(text[:len(text)-1], `],"note":"`...)
	for len(text) < size-2 {
		text = append(text, word()+" "...)
	}
	return append(text[:size-2], `"}`...)
}
