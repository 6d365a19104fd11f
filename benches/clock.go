// Clocks, and waits shorter than the millisecond to which Go rounds its timers.

package main

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func pause(duration time.Duration) {
	if duration >= time.Millisecond {
		time.Sleep(duration)
		return
	}
	length := unix.NsecToTimespec(int64(duration))
	_ = unix.Nanosleep(&length, nil) // An early return only polls sooner.
}

var epoch = time.Now()

// now is monotonic time, small enough to travel in a record.
func now() time.Duration { return time.Since(epoch) }

// stolenTime is how long a virtual machine's host has kept its cores waiting, all of them together.
func stolenTime() time.Duration {
	var other, ticks int64
	text, _ := os.ReadFile("/proc/stat")
	// Where the kernel does not say, it stays zero.
	_, _ = fmt.Sscanf(string(text), "cpu %d %d %d %d %d %d %d %d", &other, &other, &other, &other, &other, &other, &other, &ticks)
	return time.Duration(ticks) * 10 * time.Millisecond
}

// pace calls send rate times a second while the load runs, in at most 5,000
// bursts. It passes the time at which the call was due, so that a stall is
// charged to every record that it held up.
func pace(l *load, rate int, send func(due time.Duration)) error {
	bursts := min(rate, 5000)
	period := time.Second / time.Duration(bursts)
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(descriptor), "timer")
	defer timer.Close()
	interval := unix.NsecToTimespec(int64(period))
	due := now() + period
	if err := unix.TimerfdSettime(descriptor, 0, &unix.ItimerSpec{Interval: interval, Value: interval}, nil); err != nil {
		return err
	}
	for expirations := make([]byte, 8); l.running(); {
		if _, err := timer.Read(expirations); err != nil {
			return err
		}
		for woken := now(); due <= woken && l.running(); due += period {
			for range rate / bursts {
				send(due)
			}
		}
	}
	return nil
}
