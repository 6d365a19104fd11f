// Raw connections: whole requests through kmsg, and replies read field by field without allocating.

package main

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// correlationAt is where a request frame holds its correlation id.
const correlationAt = 8

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench"))

// A connection speaks flexible versions only. After a failed read the
// field readers return zeros, and err has the cause.
type connection struct {
	socket net.Conn
	reader *bufio.Reader
	// plain is nil under TLS.
	plain syscall.RawConn
	// left counts the unread bytes of the current reply.
	left int
	err  error

	// drop is made once, because a closure for each call would allocate.
	drop   func(descriptor uintptr) bool
	toDrop int
}

// dial uses TLS unless config is nil.
func dial(address string, config *tls.Config) (*connection, error) {
	socket, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return nil, err
	}
	c := &connection{socket: socket}
	if config != nil {
		c.socket = tls.Client(socket, config)
	} else {
		c.plain, err = socket.(*net.TCPConn).SyscallConn()
	}
	c.reader, c.drop = bufio.NewReaderSize(c.socket, 16<<10), c.dropInKernel
	return c, err
}

func (c *connection) close() { c.socket.Close() }

// call sends a request at the version that it names, and decodes the whole reply.
func call[R kmsg.Response](c *connection, request kmsg.Request) (R, error) {
	reply := request.ResponseKind().(R)
	if _, err := c.socket.Write(formatter.AppendRequest(nil, request, 0)); err != nil {
		return reply, err
	}
	if c.beginReply(0); c.err != nil {
		return reply, c.err
	}
	body := make([]byte, c.left)
	if _, err := io.ReadFull(c.reader, body); err != nil {
		return reply, err
	}
	return reply, reply.ReadFrom(body)
}

func callOnce[R kmsg.Response](address string, request kmsg.Request) (reply R, err error) {
	c, err := dial(address, nil)
	if err != nil {
		return reply, err
	}
	defer c.close()
	if err := c.socket.SetDeadline(time.Now().Add(patience)); err != nil {
		return reply, err
	}
	return call[R](c, request)
}

func (c *connection) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *connection) beginReply(correlation int32) {
	c.left = 4
	c.left = int(c.int32())
	if got := c.int32(); got != correlation {
		c.fail(fmt.Errorf("reply %d came in place of %d", got, correlation))
	}
	c.skipTags()
}

// endReply skips the fields that no check needs.
func (c *connection) endReply() error {
	c.skip(c.left)
	return c.err
}

var zeros [batchHeaderBytes]byte

// take returns the next few bytes, which are valid until the next read.
func (c *connection) take(count int) []byte {
	if !c.spend(count) {
		return zeros[:count]
	}
	field, err := c.reader.Peek(count)
	if err != nil {
		c.fail(fmt.Errorf("reading a reply: %w", err))
		return zeros[:count]
	}
	_, _ = c.reader.Discard(count) // They are in the buffer.
	return field
}

func (c *connection) spend(count int) bool {
	if c.left -= count; c.left < 0 && c.err == nil {
		c.err = fmt.Errorf("a reply ends %d bytes early", -c.left)
	}
	return c.err == nil
}

func (c *connection) int16() int16 { return int16(binary.BigEndian.Uint16(c.take(2))) }
func (c *connection) int32() int32 { return int32(binary.BigEndian.Uint32(c.take(4))) }
func (c *connection) int64() int64 { return int64(binary.BigEndian.Uint64(c.take(8))) }

func (c *connection) uvarint() (value int) {
	for shift := 0; ; shift += 7 {
		next := c.take(1)[0]
		if value |= int(next&0x7f) << shift; next < 0x80 {
			return value
		}
	}
}

// length reads the size of a compact array, string or byte string. Null counts as empty.
func (c *connection) length() int { return max(0, c.uvarint()-1) }

func (c *connection) skipTags() {
	for range c.uvarint() {
		c.uvarint()
		c.skip(c.uvarint())
	}
}

// skip leaves large plaintext ranges to the kernel, which can drop them
// without a copy. A reader that copied would be slower than sendfile.
func (c *connection) skip(count int) {
	if count == 0 || !c.spend(count) {
		return
	}
	if beyond := count - c.reader.Buffered(); c.plain != nil && beyond > c.reader.Size() {
		count, c.toDrop = c.reader.Buffered(), beyond
		c.fail(c.plain.Read(c.drop))
	}
	_, err := c.reader.Discard(count)
	c.fail(err)
}

// dropInKernel returns false to wait for more bytes.
func (c *connection) dropInKernel(descriptor uintptr) bool {
	for c.toDrop > 0 && c.err == nil {
		dropped, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, descriptor, 0, uintptr(c.toDrop), syscall.MSG_TRUNC, 0, 0)
		switch {
		case errno == syscall.EAGAIN:
			return false
		case errno != 0:
			c.fail(errno)
		case dropped == 0:
			c.fail(io.ErrUnexpectedEOF)
		default:
			c.toDrop -= int(dropped)
		}
	}
	return true
}
