// Child processes: pinning them to cores, and reading their CPU time and memory.

package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// usableCores are the cores that this program was started on.
var usableCores = func() (cores []int) {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return nil
	}
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
}()

// threads is empty for a process that has gone.
func threads(pid int) (ids []int) {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, entry := range entries {
		ids = append(ids, int(firstNumber([]byte(entry.Name()))))
	}
	return ids
}

// pin moves threads to cores. The threads and processes that they start inherit these.
func pin(cores []int, threads ...int) error {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	for _, id := range threads {
		if err := unix.SchedSetaffinity(id, &set); err != nil && err != unix.ESRCH {
			return err
		}
	}
	return nil
}

func pinLoad(cores []int) error {
	runtime.GOMAXPROCS(len(cores))
	return pin(cores, threads(os.Getpid())...)
}

type process struct {
	command *exec.Cmd
	exited  chan struct{}
}

var children struct {
	sync.Mutex
	all []*process
}

// launch starts a program on cores. It dies with this program at the latest.
func launch(cores []int, stdout, stderr io.Writer, arguments []string) (*process, error) {
	command := exec.Command(arguments[0], arguments[1:]...)
	command.Stdout, command.Stderr = stdout, stderr
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p := &process{command, make(chan struct{})}
	started := make(chan error)
	children.Lock()
	defer children.Unlock()
	go func() {
		// The child inherits this thread's cores, which spares a start-up
		// measurement the exec of taskset. The thread ends with the goroutine.
		runtime.LockOSThread()
		defer close(p.exited)
		err := pin(cores, unix.Gettid())
		if err == nil {
			err = command.Start()
		}
		started <- err
		if err == nil {
			_ = command.Wait() // ProcessState keeps the outcome.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	children.all = append(children.all, p)
	return p, nil
}

// output runs a program to its end and returns what it printed.
func output(cores []int, arguments []string) (string, *process, error) {
	var stdout, stderr bytes.Buffer
	p, err := launch(cores, &stdout, &stderr, arguments)
	if err != nil {
		return "", nil, err
	}
	timeout := time.AfterFunc(patience, p.kill)
	defer timeout.Stop()
	<-p.exited
	if !p.command.ProcessState.Success() {
		return "", nil, fmt.Errorf("%s: %s: %s", arguments[0], p.command.ProcessState, lastLines(stderr.String()))
	}
	return stdout.String(), p, nil
}

func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-5):], "\n")
}

// killChildren keeps the lock, so that nothing is launched afterwards.
func killChildren() {
	children.Lock()
	for _, p := range children.all {
		p.kill()
	}
}

func (p *process) pid() int { return p.command.Process.Pid }

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	_ = p.command.Process.Kill() // It may have ended already.
	<-p.exited
}

// cpuTime reads the process's CPU clock, which unlike /proc/PID/stat counts nanoseconds.
func cpuTime(pid int) time.Duration {
	var now unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|2), &now) != nil {
		return 0
	}
	return time.Duration(now.Nano())
}

// compilerThreads lists the ids of a JVM's C1 and C2 threads.
func compilerThreads(pid int) (ids []int) {
	for _, id := range threads(pid) {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", id)); bytes.Contains(name, []byte("CompilerThre")) {
			ids = append(ids, id)
		}
	}
	return ids
}

func compilerTime(pid int) (total time.Duration) {
	for _, id := range compilerThreads(pid) {
		statistics, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", id))
		total += time.Duration(firstNumber(statistics))
	}
	return total
}

// memoryMiB reads VmRSS or VmHWM.
func memoryMiB(pid int, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, value, _ := bytes.Cut(status, []byte(field+":"))
	return float64(firstNumber(value)) / 1024
}

func resetPeakMemory(pid int) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)
}

// firstNumber is zero for the empty text of a process that has gone.
func firstNumber(text []byte) (number int64) {
	_, _ = fmt.Sscan(string(text), &number)
	return number
}
