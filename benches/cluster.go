// A cluster of either product on loopback: its settings, start and end.

package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type settings map[string]string

// A setup is the shape of a cluster. Workloads with the same setup share one.
type setup struct {
	name string
	// cores is how many the nodes have between them.
	nodes, cores int
	settings     settings
	// openFiles is the nodes' ulimit -n, unless zero.
	openFiles int
	// cold leaves the start to the workload.
	cold           bool
	tls, klammOnly bool
}

type cluster struct {
	product                *product
	setup                  setup
	directory              string
	nodes                  []*node
	brokerCores, loadCores []int
	clientTLS              *tls.Config
	client                 *kgo.Client
	admin                  *kadm.Client
	topics                 []string
}

type node struct {
	id                                     int32
	address, controllerAddress, tlsAddress string
	properties, data, log                  string
	process                                *process
}

// configure places the load, and gives each node its settings and an empty data directory.
func (c *cluster) configure() (err error) {
	if len(usableCores) < 2 {
		return errors.New("the benchmark needs two cores")
	}
	c.brokerCores, c.loadCores = usableCores[:c.setup.cores], usableCores[:2]
	if c.setup.nodes == 1 && len(usableCores) > c.setup.cores {
		c.loadCores = usableCores[c.setup.cores:][:1]
	}
	if c.directory, err = os.MkdirTemp(options.data, c.setup.name); err != nil {
		return err
	}
	for id := int32(1); int(id) <= c.setup.nodes; id++ {
		base := filepath.Join(c.directory, fmt.Sprint("node-", id))
		c.nodes = append(c.nodes, &node{
			id: id, address: freeAddress(), controllerAddress: freeAddress(), tlsAddress: freeAddress(),
			properties: base + ".properties", data: base,
			log: filepath.Join(options.out, "logs", fmt.Sprintf("%s-%s-%d.log", strings.ToLower(c.product.name), c.setup.name, id)),
		})
	}
	if c.setup.tls {
		if c.clientTLS, err = writeKeyStore(c.keyStore()); err != nil {
			return err
		}
	}
	for _, n := range c.nodes {
		if err := os.WriteFile(n.properties, c.properties(n), 0o644); err != nil {
			return err
		}
		if err := c.wipe(n); err != nil {
			return err
		}
	}
	return pinLoad(c.loadCores)
}

func (c *cluster) keyStore() string { return filepath.Join(c.directory, "keystore.pem") }

// properties is the node's server.properties, the same for both products.
func (c *cluster) properties(n *node) []byte {
	var voters []string
	for _, voter := range c.nodes {
		voters = append(voters, fmt.Sprintf("%d@%s", voter.id, voter.controllerAddress))
	}
	factor, minISR := fmt.Sprint(len(c.nodes)), fmt.Sprint(min(2, len(c.nodes)))
	all := settings{
		"process.roles":                            "broker,controller",
		"node.id":                                  fmt.Sprint(n.id),
		"log.dirs":                                 n.data,
		"controller.quorum.voters":                 strings.Join(voters, ","),
		"controller.listener.names":                "CONTROLLER",
		"listener.security.protocol.map":           "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL",
		"listeners":                                "PLAINTEXT://" + n.address + ",CONTROLLER://" + n.controllerAddress,
		"group.initial.rebalance.delay.ms":         "0",
		"min.insync.replicas":                      minISR,
		"offsets.topic.replication.factor":         factor,
		"transaction.state.log.replication.factor": factor,
		"transaction.state.log.min.isr":            minISR,
	}
	if c.setup.tls {
		all["listeners"] += ",SSL://" + n.tlsAddress
		all["ssl.keystore.type"], all["ssl.keystore.location"] = "PEM", c.keyStore()
	}
	maps.Copy(all, c.setup.settings)
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(all)) {
		text = fmt.Appendf(text, "%s=%s\n", key, all[key])
	}
	return text
}

// nextPort stays below the ephemeral range, where an outgoing connection could
// take the port of a node that is restarting.
var nextPort = 10_000 + rand.IntN(20_000)

func freeAddress() string {
	for {
		nextPort++
		address := fmt.Sprint("127.0.0.1:", nextPort)
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		}
	}
}

// wipe readies a stopped node for a first start.
func (c *cluster) wipe(n *node) error {
	err := errors.Join(os.RemoveAll(n.data), os.WriteFile(n.log, nil, 0o644))
	if err == nil && c.product.format != nil {
		_, _, err = output(usableCores, c.product.format(n.properties))
	}
	return errors.Join(err, syncDisk())
}

// start launches the nodes that are not running, and returns once each of them names all as brokers.
func (c *cluster) start() error {
	for _, n := range c.nodes {
		if n.process == nil {
			if err := c.launch(n); err != nil {
				return err
			}
		}
	}
	for _, n := range c.nodes {
		if err := c.eventually("the start", func() error { return c.listsAllBrokers(n) }); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) launch(n *node) error {
	file, err := os.OpenFile(n.log, os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	command := c.product.serve(n.properties)
	if c.setup.openFiles != 0 {
		command = append([]string{"prlimit", fmt.Sprint("--nofile=", c.setup.openFiles)}, command...)
	}
	n.process, err = launch(c.brokerCores, file, file, command)
	return err
}

func (c *cluster) listsAllBrokers(n *node) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Version, request.Topics = 12, []kmsg.MetadataRequestTopic{}
	reply, err := callOnce[*kmsg.MetadataResponse](n.address, request)
	if err == nil && len(reply.Brokers) != len(c.nodes) {
		err = fmt.Errorf("node %d lists %d brokers", n.id, len(reply.Brokers))
	}
	return err
}

func (n *node) kill() {
	if n.process != nil {
		n.process.kill()
		n.process = nil
	}
}

func (c *cluster) close() {
	if c.client != nil {
		c.client.Close()
	}
	for _, n := range c.nodes {
		n.kill()
	}
	os.RemoveAll(c.directory)
}

func (c *cluster) node(id int32) (*node, error) {
	if id < 1 || int(id) > len(c.nodes) {
		return nil, fmt.Errorf("there is no node %d", id)
	}
	return c.nodes[id-1], nil
}

// exits describes the nodes that ended by themselves, as the tail of an error message.
func (c *cluster) exits() (text string) {
	for _, n := range c.nodes {
		if n.process != nil && !n.process.running() {
			log, _ := os.ReadFile(n.log)
			text += fmt.Sprintf("\nnode %d ended with %s:\n%s", n.id, n.process.command.ProcessState, lastLines(string(log)))
		}
	}
	return text
}

// patience is the longest that any one step may take.
const patience = 3 * time.Minute

// eventually retries until the check passes. It pauses for a fiftieth of the
// time waited, so that a timed wait is that exact and a long one is cheap.
func (c *cluster) eventually(what string, check func() error) error {
	for started := time.Now(); ; {
		err := check()
		if err == nil {
			return nil
		}
		waited := time.Since(started)
		if waited > patience || c.exits() != "" {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		pause(waited/50 + 100*time.Microsecond)
	}
}

// total sums a figure over the nodes' processes.
func total[T time.Duration | float64](c *cluster, figure func(pid int) T) (sum T) {
	for _, n := range c.nodes {
		sum += figure(n.process.pid())
	}
	return sum
}

func (c *cluster) memoryMiB(field string) float64 {
	return total(c, func(pid int) float64 { return memoryMiB(pid, field) })
}
