package cluster

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// readList calls visit with each field of the list in body: number 1 is its
// metadata, and 2 an item. It holds one field at a time, because a page of large
// objects can exceed the memory limit. visit must not retain the message.
func readList(body io.Reader, visit func(protowire.Number, message) error) error {
	reader := bufio.NewReader(body)
	if prefix, err := reader.Peek(len(envelopePrefix)); err != nil {
		return fmt.Errorf("reading a list: %w", err)
	} else if string(prefix) != envelopePrefix {
		return errNotProtobuf
	}
	// The list is field 2 of the envelope.
	number, listSize := protowire.Number(0), len(envelopePrefix)
	for number != 2 {
		_, err := reader.Discard(listSize)
		if err == nil {
			number, listSize, err = readFieldHeader(reader)
		}
		if err != nil {
			return fmt.Errorf("reading a list's envelope: %w", err)
		}
	}
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	for listSize > 0 {
		buffer.Reset()
		number, size, err := readFieldHeader(reader)
		if err == nil {
			_, err = io.CopyN(buffer, reader, int64(size))
		}
		if err == nil {
			err = visit(number, buffer.Bytes())
		}
		if err != nil {
			return fmt.Errorf("reading a list's item: %w", err)
		}
		listSize -= protowire.SizeTag(number) + protowire.SizeBytes(size)
	}
	_, err := reader.WriteTo(io.Discard) // An unread body would reset the stream.
	return err
}

// readFieldHeader reads the tag and the size of a length-delimited field.
func readFieldHeader(reader io.ByteReader) (protowire.Number, int, error) {
	tag, err := binary.ReadUvarint(reader)
	if err != nil {
		return 0, 0, err
	}
	size, err := binary.ReadUvarint(reader)
	number, kind := protowire.DecodeTag(tag)
	if err == nil && (kind != protowire.BytesType || size > math.MaxInt32) {
		err = errNotProtobuf
	}
	return number, int(size), err
}
