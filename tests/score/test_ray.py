"""The driver's and the workers' own code, with a stand-in for Ray between them."""

import errno
import itertools
import pickle
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from manyviews_score.errors import BadFileError, LeaseLostError, ManyviewsError, log
from manyviews_score.io.places import Place
from manyviews_score.io.sources import find_files, wrap_file_errors
from manyviews_score.jobs.cluster import driver, nodes, worker
from manyviews_score.jobs.cluster.calls import JobSpec, Node, Reply, WorkerLostError
from manyviews_score.jobs.files import Outcome
from manyviews_score.options import JobOptions, ScorerOptions

FILES = [f"{number}.csv" for number in range(12)]
ALL_DONE = dict.fromkeys(FILES, "done")


class Killed(BaseException):
    pass


class Files:
    """In place of a FileScorer."""

    setup = mock.Mock()

    def __init__(self, bundle, options, cores):
        self.device = options.scorer.device
        if options.scorer.threshold == 7:
            raise ManyviewsError("A threshold lies in (0, 1)")

    def check(self, task):
        log.warning("Said by every worker")
        with wrap_file_errors(task.file):
            content = task.file.place.read()
        if content == b"torn":
            raise BadFileError("It is torn.")
        if content == b"huge":
            raise Killed
        return 1

    def score(self, task):
        self.check(task)
        (task.work / "result").write(b"scores")
        return Outcome(task, "done", 1)

    def close(self):
        pass


class Cluster:
    """In place of a Connection. Calls run in their order, on the nodes in turn, each under its fault."""

    unit, slots = "CPU", 1

    def __init__(self, faults, options):
        self.faults = {Node(name, name): fault for name, fault in faults.items()}
        self.job_spec, self.queue, self.served = JobSpec("job", options, {}), {}, Counter()
        self.restart_turns()

    def restart_turns(self):
        self._turns = itertools.cycle(self.faults)

    def nodes(self):
        return set(self.faults)

    def submit(self, call, barred, avoided):
        self.queue[ticket := object()] = call, self.nodes() - barred - avoided or self.nodes() - barred
        return ticket

    def wait(self):
        if not self.faults:
            return None
        call, allowed = self.queue.pop(ticket := next(iter(self.queue)))
        assert allowed, "Ray would wait for ever"
        node = next(node for node in self._turns if node in allowed)
        self.served[node.id] += 1
        worker._HELD.clear()
        with (self.faults[node] or ExitStack)():
            try:
                reply = worker.serve({}, self.job_spec, call)
            except Killed:
                reply = Reply(error=WorkerLostError("A Ray worker was lost"))
        return ticket, node, reply._replace(error=pickle.loads(pickle.dumps(reply.error)))

    def cancel(self):
        self.queue.clear()

    close = cancel


def failing(owner, method, error):
    return lambda: mock.patch.object(owner, method, side_effect=error)


def hiding(folder):
    @contextmanager
    def fault():
        with ExitStack() as stack:
            if Path(folder).exists():
                stack.callback(Path(folder).rename("hidden").rename, folder)
            yield

    return fault


def without_library():
    def check(self, task):
        with wrap_file_errors(task.file):
            raise ModuleNotFoundError("No module named 'openpyxl'")

    return mock.patch.object(Files, "check", check)


@contextmanager
def stale_copies():
    stale = [path for path in Path("lake").iterdir() if path.read_text() == "fine"]
    for path in stale:
        path.write_text("old")
    yield
    for path in stale:
        path.write_text("fine")


BROKEN = {
    "CUDA cannot run": failing(worker, "FileScorer", ManyviewsError("CUDA cannot run")),
    "cannot see": hiding("work"),
    "cannot read": hiding("lake"),
    "cannot write": failing(Place, "write", OSError(errno.EROFS, "Read-only file system")),
    "openpyxl": without_library,
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives the workers, their cluster and the tasks. A node is named with its fault, or with None."""
    monkeypatch.chdir(tmp_path)
    Path("lake").mkdir()
    for name in FILES:
        Path("lake", name).write_text("fine")
    monkeypatch.setattr(worker, "_HELD", {})
    monkeypatch.setattr(worker, "Bundle", str)
    monkeypatch.setattr(worker, "os", SimpleNamespace(environ={}))
    for module in (worker, driver):
        monkeypatch.setattr(module, "FileScorer", Files)

    def start(threshold=None, **faults):
        options = JobOptions(scorer=ScorerOptions(device="cpu", threshold=threshold))
        cluster = Cluster(faults, options)
        monkeypatch.setattr(driver, "Connection", lambda *_: cluster)
        tasks = [SimpleNamespace(file=file, work=Place.of("work")) for file in find_files("lake")]
        return driver.RayWorkers(None, options), cluster, tasks

    return start


def outcomes(workers, tasks):
    return workers.score(tasks, len(tasks), lambda rows: None)


def results(workers, tasks):
    return {task.file.place.name: str(result) for task, result, _ in outcomes(workers, tasks)}


@pytest.mark.parametrize("reason", BROKEN)
def test_a_broken_node_is_named_once_and_the_others_finish(start, logs, reason):
    Path("lake/3.csv").write_text("torn")
    workers, cluster, tasks = start(a=BROKEN[reason], b=None)
    assert [workers.check(task) for task in tasks[:2]] == [1, 1]
    assert results(workers, tasks) == ALL_DONE | {"3.csv": "It is torn."}
    (named,) = (message for message in logs.messages if message != "Said by every worker")
    assert ("node a gets no more tasks" in named, reason in named, len(logs.messages)) == (True, True, 2)
    cluster.served.clear()
    assert (len(results(workers, tasks)), list(cluster.served)) == (len(FILES), ["b"])


@pytest.mark.parametrize("reason", BROKEN)
def test_with_no_usable_node_the_job_gives_their_reasons(start, reason):
    with pytest.raises(OSError, match=f"is left:\n- .: .*{reason}.*\n- .: .*{reason}") as raised:
        workers, _, tasks = start(a=BROKEN[reason], b=BROKEN[reason])
        results(workers, tasks)
    assert raised.type is OSError  # some of its subclasses exit with 2


def test_an_outage_bars_a_node_only_if_it_lasts(start):
    workers, cluster, tasks = start(a=None)
    (node,), outage = cluster.faults, failing(Place, "stat", ConnectionError("no route"))
    cluster.faults[node] = mock.Mock(side_effect=[outage(), ExitStack(), outage(), outage()])
    assert workers.check(tasks[0]) == 1
    with pytest.raises(OSError, match="is left:\n- a: no route"):
        workers.check(tasks[0])


def test_a_cluster_that_stays_empty_ends_the_job(start, logs, monkeypatch):
    monkeypatch.setattr(nodes, "_PATIENCE_MINUTES", 0)
    with pytest.raises(OSError, match="no node with a CPU"):
        start()
    assert logs.messages == ["Waiting for a Ray node with a CPU"]


def test_a_wrong_option_is_not_blamed_on_a_node(start, logs):
    with pytest.raises(ManyviewsError, match=r"^A threshold"):
        start(threshold=7, a=None, b=None)
    assert not logs.messages


def test_a_file_that_the_driver_cannot_read_either_is_bad(start):
    workers, _, tasks = start(a=None, b=None)
    Path("lake/0.csv").unlink()
    with pytest.raises(BadFileError, match=r"0\.csv"):
        workers.check(tasks[0])
    assert [type(outcome.result) for outcome in outcomes(workers, tasks)].count(BadFileError) == 1


@pytest.mark.parametrize("error", [Killed, OSError("stale"), RuntimeError("Xid"), BadFileError("old codec")])
def test_a_node_that_fails_what_others_do_gets_no_more(start, logs, error):
    workers, _, tasks = start(a=failing(Files, "check", error), b=None)
    assert results(workers, tasks) == ALL_DONE
    assert logs.text.count("node a gets no more tasks") == 1


def test_a_file_that_loses_every_worker_fails_the_job_after_the_others(start, logs):
    Path("lake/0.csv").write_text("huge")
    workers, _, tasks = start(a=None, b=None)
    assert workers.check(tasks[0]) is None
    finished = []
    with pytest.raises(OSError, match=r"more memory:\n- .*/0\.csv$"):
        finished.extend(outcome.result for outcome in outcomes(workers, tasks))
    assert (finished, "no more tasks" in logs.text) == (["done"] * (len(FILES) - 1), False)


@pytest.mark.parametrize(
    ("error", "calls"), [(ManyviewsError("no"), 1), (LeaseLostError("no"), 1), (OSError("no"), 3)]
)
def test_what_ends_the_job(start, error, calls):
    workers, cluster, tasks = start(a=failing(Files, "score", error))
    cluster.served.clear()
    with pytest.raises(type(error), match=r"no$") as raised:
        results(workers, tasks[:1])
    assert (raised.type, cluster.served["a"]) == (type(error), calls)


def test_closing_early_cancels_the_rest(start):
    workers, cluster, tasks = start(a=None)
    with closing(outcomes(workers, tasks)) as first:
        next(first)
        assert cluster.queue
    assert not cluster.queue
    assert results(workers, tasks) == ALL_DONE


@pytest.mark.parametrize(("environment", "ids"), [({}, [0, 1]), ({"CUDA_VISIBLE_DEVICES": "5,3"}, "53")])
def test_a_reused_worker_asks_for_the_gpu_that_it_was_assigned(start, monkeypatch, environment, ids):
    worker.os.environ.update(environment)
    job_spec, held = JobSpec("job", JobOptions(scorer=ScorerOptions(device="cuda")), {}), []
    for assigned in (ids[0], ids[0], ids[1]):
        monkeypatch.setattr(worker.ray, "get_gpu_ids", mock.Mock(return_value=[assigned]))
        held.append(worker._file_scorer({}, job_spec))
    assert [files.device for files in held] == ["cuda:0", "cuda:0", "cuda:1"]
    assert (held[0] is held[1], list(worker._HELD.values())) == (True, held[2:])


def test_a_node_with_a_stale_copy_of_the_input_scores_none_of_it(start, logs):
    workers, _, tasks = start(a=stale_copies, b=None)
    assert (results(workers, tasks), "another size" in logs.text) == (ALL_DONE, True)


def test_no_node_agrees_with_itself_that_a_file_is_bad(start):
    deaths = iter([Killed, Outcome(None, "done", 1)])
    workers, cluster, tasks = start(
        a=failing(Files, "score", BadFileError("An old codec")), b=failing(Files, "score", deaths)
    )
    cluster.restart_turns()
    assert results(workers, tasks[:1]) == {"0.csv": "done"}
