// Real clients at their defaults: Kafka's perf tools, and librdkafka through kcat.

package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

const toolPartitions = 8

// A tool is a program that moves a given number of 100 B records and ends.
type tool struct {
	// pace is a rough rate, by which --seconds becomes a number of records.
	pace  float64
	reads bool
	// cached has the records read once before, which leaves them in the page cache.
	cached  bool
	command func(address, topic string, records int) ([]string, error)
	// parse checks the output, and returns the tool's own rate, which leaves
	// out its start. Zero stands for the rate by our clock.
	parse func(output string, records int) (float64, error)
}

func (t tool) run(c *cluster) (sample, error) {
	records := int(t.pace * options.window.Seconds())
	var target *topic
	var err error
	stored := int64(records)
	if t.reads {
		target, stored, err = t.fill(c, records)
		records = int(stored)
	} else {
		target, err = c.createTopic(toolPartitions, nil, nil)
	}
	if err != nil {
		return nil, err
	}
	command, err := t.command(c.nodes[0].address, target.name, records)
	if err != nil {
		return nil, err
	}
	start := c.read()
	printed, p, err := output(c.loadCores, command)
	if err != nil {
		return nil, err
	}
	spent := c.since(start)
	spent.load += p.command.ProcessState.UserTime() + p.command.ProcessState.SystemTime()
	s := c.sample(spent, int64(records))
	own, err := t.parse(printed, records)
	if err != nil {
		return nil, err
	}
	if own != 0 {
		s[rate] = own
	}
	return s, c.endsAt(target, stored)
}

func (t tool) fill(c *cluster, records int) (*topic, int64, error) {
	target, stored, err := c.fill(toolPartitions, batch16K, records)
	if err == nil {
		err = c.awaitSegments(target, stored*int64(batch16K.valueBytes))
	}
	if err == nil && t.cached {
		l := newLoad(c)
		_, err = backlog{}.open(l, target, 1)
		err = errors.Join(err, l.finish())
	}
	// Writing the backlog back is no part of reading it.
	return target, stored, errors.Join(err, syncDisk())
}

// javaTool has the heap that the perf tools' scripts give them.
func javaTool(class string, extra ...string) func(address, topic string, records int) ([]string, error) {
	return func(address, topic string, records int) ([]string, error) {
		return append(java("-Xmx512M", "-Duser.language=en", "org.apache.kafka.tools."+class,
			"--bootstrap-server", address, "--topic", topic, "--num-records", fmt.Sprint(records)), extra...), nil
	}
}

// number returns what the one group of pattern matches.
func number(output, pattern string) (float64, error) {
	match := regexp.MustCompile(pattern).FindStringSubmatch(output)
	if match == nil {
		return 0, fmt.Errorf("the tool's output does not match %q: %s", pattern, lastLines(output))
	}
	return strconv.ParseFloat(match[1], 64)
}

var javaProducer = tool{
	pace:    500_000,
	command: javaTool("ProducerPerformance", "--record-size", "100", "--throughput", "-1"),
	parse: func(output string, records int) (float64, error) {
		return number(output, fmt.Sprintf(`(?m)^%d records sent, ([\d.]+) records/sec.*99th`, records))
	},
}

var javaConsumer = tool{
	pace: 2_000_000, reads: true,
	command: func(address, topic string, records int) ([]string, error) {
		return javaTool("ConsumerPerformance", "--group", uniqueName("group"))(address, topic, records)
	},
	parse: func(output string, records int) (float64, error) {
		return number(output, fmt.Sprintf(`, %d, ([\d.]+),`, records))
	},
}

func javaEndToEnd(acks string) tool {
	return tool{
		pace:    2000,
		command: javaTool("EndToEndLatency", "--record-size", "100", "--producer-acks", acks),
		parse: func(output string, _ int) (float64, error) {
			milliseconds, err := number(output, `Avg latency: ([\d.]+) ms`)
			return 1000 / milliseconds, err
		},
	}
}

var kcatProducer = tool{
	pace: 700_000,
	command: func(address, topic string, records int) ([]string, error) {
		path := filepath.Join(options.data, "lines")
		line := append(letters(rand.New(rand.NewPCG(1, 2)), 100), '\n')
		if err := os.WriteFile(path, bytes.Repeat(line, records), 0o644); err != nil {
			return nil, err
		}
		return []string{"kcat", "-P", "-b", address, "-t", topic, "-l", path}, syncDisk()
	},
	// It prints nothing. Its exit status and the end offsets are the check.
	parse: func(string, int) (float64, error) { return 0, nil },
}

var kcatConsumer = tool{
	pace: 500_000, reads: true,
	command: func(address, topic string, records int) ([]string, error) {
		return []string{"kcat", "-C", "-b", address, "-t", topic, "-o", "beginning", "-c", fmt.Sprint(records), "-q", "-f", "."}, nil
	},
	parse: func(output string, records int) (float64, error) {
		if len(output) != records {
			return 0, fmt.Errorf("kcat printed %d of %d records", len(output), records)
		}
		return 0, nil
	},
}
