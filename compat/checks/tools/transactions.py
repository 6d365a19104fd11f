"""`kafka-transactions`, and the tools that print transaction state."""

from harness.expect import equal, eventually, lacks, matches, wait_until
from harness.run import Process
from harness.tools import Tools, table

_COMMITTED = "-X isolation.level=read_committed"
_UNCOMMITTED = "-X isolation.level=read_uncommitted"


def transactions_list_describe_and_terminate(tools: Tools) -> None:
    _abandon_a_transaction(tools, "stuck")
    (listed,) = table(tools("transactions list --transactional-id-pattern 'stu.*'"), "TransactionalId")
    equal((listed["TransactionalId"], listed["TransactionState"]), ("stuck", "Ongoing"), "listed")
    matches(tools("transactions list --duration-filter 0"), "^stuck")
    lacks(tools("transactions list --duration-filter 3600000"), "^stuck")
    (described,) = table(tools("transactions describe --transactional-id stuck"), "CoordinatorId")
    equal(
        (described["ProducerId"], described["TopicPartitions"]),
        (listed["ProducerId"], "stuck-0"),
        "described",
    )
    (producer,) = table(tools("transactions describe-producers --topic stuck --partition 0"), "ProducerId")
    equal((producer["ProducerId"], producer["CurrentTransactionStartOffset"]), (listed["ProducerId"], "0"))
    # Its coordinator knows of it, so it is open but not hanging.
    for where in ("--topic stuck", f"--broker-id {tools.cluster.leader('stuck').id}"):
        equal(table(tools(f"transactions find-hanging {where} --max-transaction-timeout 0"), "Topic"), [])
    tools("transactions forceTerminateTransaction --transactionalId stuck")
    _only_the_plain_record_shows(tools, "stuck")
    lacks(tools("transactions describe --transactional-id stuck"), "Ongoing")
    matches(tools.failure("transactions describe --transactional-id missing"), "missing")


def transactions_abort_unblocks_readers(tools: Tools) -> None:
    _abandon_a_transaction(tools, "blocking")
    tools("transactions abort --topic blocking --partition 0 --start-offset 0")
    _only_the_plain_record_shows(tools, "blocking")


def committed_transactions_show_in_every_tool(tools: Tools) -> None:
    tools.cluster.create_topic("ledger")
    _transact(tools, "ledger", "--num-records 200 --throughput 200 --transaction-duration-ms 100").finish()
    equal(
        len(tools.consume("ledger", 200, "--from-beginning --isolation-level read_committed")), 200, "records"
    )
    formatter = "org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"
    state = tools.spawn(
        f"console-consumer --topic __transaction_state --from-beginning --formatter {formatter}"
    )
    eventually(
        lambda: matches(state.output(), r'"transactionalId":"ledger".*?"transactionStatus":"CompleteCommit"')
    )
    state.terminate()
    eventually(lambda: matches(tools.dump("ledger-0", "--deep-iteration"), "endTxnMarker: COMMIT"), 20)
    decoded = "transactionalId.{1,3}ledger"
    eventually(lambda: matches(tools.dump("__transaction_state-*", "--transaction-log-decoder"), decoded), 20)


def _abandon_a_transaction(tools: Tools, name: str) -> None:
    """Leaves a transaction open at offset 0, with a plain record behind it."""
    tools.cluster.create_topic(name)
    producer = _transact(tools, name, "--num-records 100000 --throughput 10 --transaction-duration-ms 600000")
    wait_until(lambda: tools.read_all(name, options=_UNCOMMITTED), "the transaction has a record")
    producer.kill()
    tools.kcat(f"-P -t {name}", "plain\n")
    equal(tools.read_all(name, options=_COMMITTED), [], "committed records")


def _transact(tools: Tools, name: str, options: str) -> Process:
    producer = f"--transactional-id {name} --command-property transaction.timeout.ms=600000"
    return tools.spawn(f"producer-perf-test --topic {name} --record-size 10 {options} {producer}")


def _only_the_plain_record_shows(tools: Tools, topic: str) -> None:
    eventually(lambda: equal(tools.read_all(topic, options=_COMMITTED), ["plain"], "committed records"), 20)


CASES = [
    transactions_list_describe_and_terminate,
    transactions_abort_unblocks_readers,
    committed_transactions_show_in_every_tool,
]
