// Command benches starts Klamm and Apache Kafka in turn, drives both with the
// same load and prints the ratios. README.md describes the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"time"
)

// options are the command line's settings, fixed once parsed.
var options struct {
	window, warmUp, settle, soak time.Duration
	repeats                      int
	only, out, data              string
	hold, list                   bool
}

func main() {
	log.SetFlags(log.Ltime)
	// A collection on the load's one core shows up as latency, so make them rare.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(768 << 20)
	if err := run(parseArguments()); err != nil {
		log.Fatal(err)
	}
}

// parseArguments fills options and returns the names, which may stand between flags.
func parseArguments() (names []string) {
	secondsFlag(&options.window, "seconds", 3, "length of one measurement")
	flag.IntVar(&options.repeats, "repeats", 3, "measurements of each workload; the median counts")
	secondsFlag(&options.warmUp, "warm-up", 30, "seconds of mixed load after Kafka starts; three nodes get twice that")
	secondsFlag(&options.settle, "settle", 10, "most seconds that a workload waits for the JIT compiler to go quiet")
	secondsFlag(&options.soak, "soak", 600, "seconds that the retention workload runs")
	flag.StringVar(&options.only, "only", "", "run only `klamm or kafka`")
	flag.BoolVar(&options.hold, "hold", false, "keep a steady load running for a profiler, until Ctrl-C or for ten minutes")
	flag.BoolVar(&options.list, "list", false, "list the workloads and their groups")
	flag.StringVar(&options.out, "out", "target/benches", "`directory` for results and broker logs")
	flag.StringVar(&options.data, "data", "", "`directory` on the disk to measure (default: the one of --out)")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Usage: benches/run [FLAG]... [WORKLOAD or GROUP]...")
		flag.PrintDefaults()
	}
	for flag.Parse(); flag.NArg() > 0; {
		names = append(names, flag.Arg(0))
		_ = flag.CommandLine.Parse(flag.Args()[1:]) // Exits on an error.
	}
	return names
}

func secondsFlag(target *time.Duration, name string, seconds int, usage string) {
	*target = time.Duration(seconds) * time.Second
	flag.Func(name, fmt.Sprintf("%s (default %d)", usage, seconds), func(text string) (err error) {
		*target, err = time.ParseDuration(text + "s")
		return err
	})
}

func run(names []string) error {
	if options.list {
		for _, w := range catalog() {
			fmt.Printf("%-12s %-22s %s\n", w.group, w.name, w.about)
		}
		return nil
	}
	if options.repeats < 1 || options.window <= 0 {
		return errors.New("--seconds and --repeats must be positive")
	}
	workloads, err := choose(names)
	if err != nil {
		return err
	}
	products, err := findProducts()
	if err != nil {
		return err
	}
	if err := makeDirectories(); err != nil {
		return err
	}
	defer os.RemoveAll(options.data)
	go cleanUpOnSignal()

	started := time.Now()
	results := runAll(workloads, products)
	log.Printf("finished in %s", time.Since(started).Round(time.Second))
	return publish(results)
}

// choose resolves names of workloads and groups, in the catalog's order.
func choose(names []string) ([]*workload, error) {
	if len(names) == 0 {
		names = []string{"one-node", "footprint", "three-nodes", "failover"}
	}
	all := catalog()
	wanted := map[string]bool{}
	for _, name := range names {
		found := false
		for _, w := range all {
			if name == w.name || name == w.group || name == "all" {
				wanted[w.name], wanted[w.scales], found = true, true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("no workload or group is called %q; --list shows them", name)
		}
	}
	return slices.DeleteFunc(all, func(w *workload) bool { return !wanted[w.name] }), nil
}

// makeDirectories leaves options.data naming a directory that this run alone owns.
func makeDirectories() (err error) {
	if options.out, err = filepath.Abs(options.out); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(options.out, "logs"), 0o755); err != nil {
		return err
	}
	if options.data == "" {
		options.data = options.out
	}
	options.data, err = os.MkdirTemp(options.data, "data-")
	return err
}

func cleanUpOnSignal() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	<-signals
	killChildren()
	os.RemoveAll(options.data)
	os.Exit(130)
}
