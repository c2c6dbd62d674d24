// Bench measures MQTT brokers side by side, on Linux.
//
//	go run ./bench
//	go run ./bench -scenarios stream,acked -protocol 5 -payload 1024
//	go run ./bench -scenarios stream,storm -transport tls
//	go run ./bench -brokers cluster,mosquitto -scenarios stream,durable,connect
//	go run ./bench -brokers cluster -nodes 3 -cluster-with 'local=--backup-mode local' -scenarios durable
//	go run ./bench -brokers cluster -nodes 3 -scenarios takeover
//	go run ./bench -brokers cluster -nodes 3 -cluster-with six= -own 'six=-nodes 6' -baseline cluster -scenarios arrive
//	go run ./bench -peer 'flashmq=flashmq -c {config}' -peer-config flashmq=flashmq.conf
//	go run ./bench -brokers heirmq -baseline heirmq -username bench -password secret \
//		-heirmq-with 'guarded=--password-file passwords --acl-file acl'
//	go run ./bench -brokers heirmq -baseline heirmq -heirmq-with accounts=--accounts -scenarios logins
//
// The results go to standard output as a Markdown table, and progress to
// standard error. The -help flag lists the scenarios and the other flags.
//
// # Brokers
//
// HeirMQ is built from this module and runs with its default settings, apart
// from its address, its folder and having no HTTP listener. Mosquitto runs with
// its queue limits lifted. Any other broker is a -peer: a command in which
// {port} is the loopback port to listen on, {dir} an empty folder, and {config}
// a copy of its -peer-config file with the same replacements made. It must stay
// in the foreground as one process, and be able to hold 8,000 QoS 1 messages
// for one subscriber. Every topic is under bench/.
//
// With -transport tls or ws the built-in brokers listen that way, and a peer's
// config must. For TLS, {cert} and {key} are PEM files with a self-signed P-256
// certificate; clients use TLS 1.3 with X25519, and resume no session. WebSocket
// is without TLS, at /mqtt, with one message for each of the load's writes.
//
// A -peer-cluster is a peer that is started -nodes times, all before any must
// answer. Each node has its own {port}, {dir} and {config}, a name in {node}, an
// {index} from 1, and a {link-port} for the other nodes to reach it on. Every
// node's is known to all as {link-port-1}, {link-port-2} and so on. CPUs and
// clients are shared out as in HeirMQ's cluster.
//
// The broker "cluster" is -nodes HeirMQ nodes and a redis-server that keeps
// nothing on disk. A run begins once each node has its backups: one with two nodes,
// and two with more. Six nodes at most found it, and the rest join one at a time.
// They all share -broker-cpus, and their CPU time and memory
// are added up. A publisher and its subscribers are always on different nodes, so
// every message crosses. Publishers and other clients take the nodes in turn.
// Redis's commands and bytes are the totals of its INFO, in which a script counts
// once, and so does each command that it calls.
//
// With -own, one broker has its own sizes or its own build, so that one run gives the
// ratio between them. An earlier build may lack a flag that the benchmark passes:
//
//	-cluster-with old= -own 'old=-heirmq ./heirmq-old -without --expect-nodes'
//
// # Method
//
// Each run starts a new broker process, on a free port and an empty folder on a
// disk. The broker is pinned to -broker-cpus before it starts, and the load to
// -load-cpus. Those may overlap if the broker has one CPU to itself. Within a
// round the brokers take turns at each scenario, and the first to go changes each
// round, so that a drift in the machine's speed falls on them all. Each figure is
// the median of the rounds.
//
// The load is a closed loop: a publisher stays at most four batches, and at
// most 512 KiB or two messages, ahead of its slowest subscriber. No broker is
// pushed into dropping, and none gains by acknowledging faster than it delivers.
// In MQTT 5 a publisher also keeps to the broker's Receive Maximum.
//
// Every payload holds its publisher's index and a sequence number, and every
// delivery is checked. A message that is lost, repeated, out of order, damaged
// or misrouted fails the run. One failed run fails that broker in that scenario:
// the table shows no figure for it, and the exit status is 1.
//
// A rate is taken after a warm-up, between two moments at which no message is
// under way, so the deliveries counted are exactly those that the broker worked
// on. Its CPU time is user plus system time over all its threads. Deliveries
// per CPU second compare brokers even when one of them waits for the disk or
// for the load; the two "busy" rows, in which 100% is one core, show which side
// was the limit. A broker that is not kept busy reads smaller batches, so its
// figure per CPU second is then on the low side.
//
// Latency runs from just before a publisher's write until the subscriber has
// checked the message, with one message under way. Memory is resident memory:
// it leaves out the kernel's socket buffers. In connect, at most 64 answers are
// awaited at a time, which keeps within Mosquitto's listen backlog; afterwards
// every client must get a message.
//
// # Many topics, filters and clients
//
//   - topics: 16 pairs share out -topics, and more pairs once a subscriber would
//     have over 6,250. A publisher takes its topics in turn, in a shuffled order.
//   - wildcards: the same with -wildcards filters, each for one device, with + in
//     one or two levels, # at the end, or both. A fifth of them have traffic, and a
//     message matches exactly one. The traffic runs alone, then the churn, then
//     both. Churn is 8 clients that each subscribe to 8 filters and unsubscribe
//     from 8, one a packet, and wait for the answers; beside traffic, its rate
//     thus shows how long a request waits. Their filters are in the same branches
//     and match no traffic. At the end each client must get a message for a filter
//     that it holds, and none for one that it dropped.
//   - retained: one publisher, at QoS 1 with 1,024 in flight, sends a message to each
//     of -topics. Then a QoS 0 subscription to bench/# must bring each once, in any order.
//   - storm: the load dials every client before it reads from any. One that is
//     turned away, or has no SUBACK after 10 s, tries again a second later. The
//     kernel's own repeats of a dropped SYN take time, but do not count as retries.
//     No broker can finish before the load has dialed all, so that is shown too.
//
// # Bridges
//
// The bridge scenario runs only when -scenarios names it, on HeirMQ and Mosquitto. The broker
// gets a bridge with default settings, which takes bench/# at QoS 1 to a centre. Every byte
// takes -link-delay to cross, in either direction. The centre and the link run on -load-cpus.
// There is a row for each kind of centre, with new processes. Mosquitto has its queue limits
// lifted, and keeps its limit on messages in flight unless the row says otherwise. The publisher
// has 1,024 messages in flight, and stays up to 32,768 ahead of the subscriber. With -default-queue
// a Mosquitto at the edge keeps its queue limit, and its publisher stays only as far ahead as that
// flag says, or it would drop messages. The rate is by the clock, at the centre's subscriber, while the
// link is full; afterwards every message must arrive.
//
// # HeirMQ's own scenarios
//
// These run only when -scenarios names them, as do those under Tags and Web. They have a
// fixed size rather than a duration.
//
//   - backlog: one publisher, with 1,024 messages in flight, fills the queue of
//     an offline session, which then resumes and takes them all.
//   - restart: the broker gets SIGKILL. The time runs from its new start until it
//     accepts a CONNECT; the files are still in the page cache. Then 200 of the
//     sessions, and 200 of the retained messages, must be there.
//   - handover: the time from closing a worker's socket until its spare has the
//     backlog's first message. Neither acknowledges anything, so the spare can
//     leave and the worker resume with the same backlog for the next sample. At
//     the end the worker must get the whole of it.
//   - mass-failover: the time from closing the first worker's socket until every
//     worker's message has reached the spare that it named.
//   - takeover: the coordinator of a cluster holds offline sessions, with the
//     messages spread evenly over them. It gets SIGKILL and its folder is deleted.
//     Every time runs from the kill, and so includes the lease. One client tries to
//     resume on another node at once, and takes its messages. The rest wait until
//     the API shows the takeover as ended, and then come back 1,000 at a time.
//
// # What a cluster's size costs
//
//   - arrive: each client connects, and subscribes to a filter of its own. The next starts
//     when one of the -connecting has its SUBACK. The CPU time runs until -warm-up
//     after the last, so that work which the nodes put off counts too.
//   - remote-memory: the first node gets offline sessions with one filter each. The figures
//     are the mean growth of the other nodes, -duration after the last session. The second
//     half is shown by itself, since buffers of a fixed size fill during the first. The
//     node's backups are shown apart, since they also store its sessions.
//   - quiet: nothing connects for -duration.
//
// # A node's fault
//
// In the killed, frozen and paused scenarios one node gets SIGKILL, or SIGSTOP for good,
// or SIGSTOP for 1.8 s with 0.5 s between. It is the node that was the leader at the
// start, or else the one that backs up the most nodes. On each of the other nodes eight
// clients each make a request, wait for the answer, and rest for 20 ms:
//
//   - two connect under a new id each time, subscribe and leave, one clean and one persistent;
//   - two do the same under one id, at the next healthy node each time;
//   - two stay connected, and subscribe to a new filter each time;
//   - two publish at QoS 1, one to a persistent subscriber on the next healthy node, and
//     one to an offline session on the faulty node. Every message must arrive.
//
// A client that is turned away tries again, and its wait goes on. A wait that is under way
// after -fault-time is followed to its end. Waits are measured to about 2 ms.
//
// # Tags
//
// The tags scenario connects -tag-workers pairs twice over. In one set every
// subscriber has the filter $tag/region/bench/tag/#, and shares its region with
// one publisher. In the other each subscribes to its publisher's topic, and
// nobody has tags. The sets each flow for -duration, in ten turns, and the
// figure is the broker's CPU time for a delivery. It is taken with bursts of 400
// QoS 0 messages on one topic, for which the broker finds the route once, and
// with one message under way for each publisher, so that each needs a read and
// a route of its own. In the second, system calls are most of either cost.
//
// The tag-import scenario times "heirmq tags import" from its start to its exit.
// The command shares -load-cpus with 50 tagged pairs at QoS 1, whose own rows are
// in the file. The longest pause is the longest time in which no subscriber got
// anything, from the command's start until -duration after its exit; the same
// figure for -duration before it shows the machine's own noise. At the end the
// broker must count every row. The traffic takes all the CPU time that it can
// get, so both the command and the import have about half a core.
//
// # Web
//
// In the web scenario 50 senders POST to /publish at QoS 1, each in a sequence of
// its own, on one HTTP/1.1 connection with one request under way. Every answer
// must acknowledge all of its sequence so far. The subscriber is persistent and
// offline, so every message is stored; it resumes at the end and must get each
// once, in order. The same requests go to a process on the same CPUs whose
// net/http handler does nothing. The two each run for -duration, in ten turns,
// and the rates are by the clock, so the wait for the disk counts.
//
// Those senders are on the load's event loop and cost little, so each server is
// its own limit. In web-client they are goroutines that use net/http's client,
// which is slower than the empty handler and so holds that back.
package main
