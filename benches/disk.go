// The brokers' files, seen from outside.

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// syncDisk keeps one measurement's write-back and deletions out of the next.
func syncDisk() error {
	directory, err := os.Open(options.data)
	if err != nil {
		return err
	}
	defer directory.Close()
	return unix.Syncfs(int(directory.Fd()))
}

// segments lists a topic's segment files on all nodes, in order within each partition.
func (c *cluster) segments(topic string) []string {
	paths, _ := filepath.Glob(filepath.Join(c.directory, "node-*", topic+"-*", "*.log"))
	return paths
}

// totalSize leaves out files that have been deleted since they were listed.
func totalSize(paths []string) (bytes int64) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

// evict drops files from the page cache.
func evict(paths []string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		// Only clean pages can be dropped.
		err = errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitSegments allows for a broker that writes its segments behind a journal.
func (c *cluster) awaitSegments(t *topic, bytes int64) error {
	return c.eventually("the segments to be written", func() error {
		if size := totalSize(c.segments(t.name)); size < bytes {
			return fmt.Errorf("they hold %d of %d bytes", size, bytes)
		}
		return nil
	})
}
