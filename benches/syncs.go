// The disk with no broker: paced records, each written over old blocks and synced.
// Their latency is the least that a broker which syncs can have.

package main

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

type bareSyncs struct{ rate int }

func (w bareSyncs) start(l *load) error {
	const fileBytes = 4 << 20
	file, err := os.CreateTemp(options.data, "syncs-")
	if err != nil {
		return err
	}
	// Page by page, as a journal grows. One large write would leave large pages to write back.
	page := make([]byte, os.Getpagesize())
	for written := 0; written < fileBytes && err == nil; written += len(page) {
		_, err = file.Write(page)
	}
	if err := errors.Join(err, file.Sync()); err != nil {
		return err
	}
	record := page[:200]
	var began, ended time.Duration
	l.spawn(func() error {
		err := pace(l, w.rate, func(due time.Duration) {
			// A sync serves every record that was due when it began.
			if due > began {
				began = now()
				_, err := file.WriteAt(record, l.done.Load()*int64(len(record))%fileBytes)
				l.report(errors.Join(err, unix.Fdatasync(int(file.Fd()))))
				ended = now()
			}
			l.observe(ended - due)
			l.done.Add(1)
		})
		return errors.Join(err, file.Close(), os.Remove(file.Name()))
	})
	return nil
}
