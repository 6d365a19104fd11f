// How each of the two brokers is launched.

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const klamm, kafka = "Klamm", "Kafka"

type product struct {
	name string
	// serve and format give the command lines for a server.properties. Klamm has no format step.
	serve, format func(properties string) []string
	// compiles is set for a broker that gets faster as its JIT compiler works.
	compiles bool
}

// kafkaFlags are those of kafka-run-class.sh, which brokers and tools both get.
var kafkaFlags = []string{
	"-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
}

// java is the command line that runs one of Kafka's classes. The JVM's own flags may precede the class.
func java(arguments ...string) []string {
	classPath := filepath.Join(os.Getenv("BENCH_JARS"), "*")
	return slices.Concat([]string{cmp.Or(os.Getenv("JAVA"), "java"), "-cp", classPath}, kafkaFlags, arguments)
}

func findProducts() ([]*product, error) {
	ours := &product{name: klamm, serve: func(properties string) []string {
		return []string{os.Getenv("KLAMM"), "serve", properties}
	}}
	theirs := &product{name: kafka, compiles: true,
		serve: func(properties string) []string { return java("-Xmx1G", "-Xms1G", "kafka.Kafka", properties) },
		format: func(properties string) []string {
			return java("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format", "-t", "YmVuY2htYXJrLWthZmthIQ", "-c", properties)
		}}
	switch options.only {
	case "":
		return []*product{ours, theirs}, nil
	case "klamm":
		return []*product{ours}, nil
	case "kafka":
		return []*product{theirs}, nil
	}
	return nil, fmt.Errorf("--only takes klamm or kafka, not %q", options.only)
}
