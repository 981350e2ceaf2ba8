"""The driver's side: it splits a job's files into steps for the workers, and joins what they answer."""

from collections import Counter, deque
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial

from manyviews_score.errors import BadFileError, ManyviewsError
from manyviews_score.format.bundle import Bundle
from manyviews_score.io.places import Place
from manyviews_score.io.readers import READERS
from manyviews_score.io.sources import split_name
from manyviews_score.jobs.cluster.access import token
from manyviews_score.jobs.cluster.calls import Call, Reply
from manyviews_score.jobs.cluster.connection import Connection
from manyviews_score.jobs.cluster.dispatch import ATTEMPTS, Dispatcher, Step
from manyviews_score.jobs.cluster.worker import held_warnings
from manyviews_score.jobs.files import Advance, FileScorer, Outcome, Task
from manyviews_score.options import JobOptions
from manyviews_score.runtime.devices import CPU

_PARTS_PER_SLOT, _FEWEST_SLOTS, _FEWEST_PART_ROWS = 2, 8, 2048


def _options_error(bundle: Bundle, options: JobOptions) -> str | None:
    """The error that these options give with this bundle on the driver's CPU, or None if the model loads."""
    anywhere = replace(options, scorer=replace(options.scorer, device=CPU, precision="auto"))
    try:
        with held_warnings():
            FileScorer(bundle, anywhere, 1).close()
    except ManyviewsError as error:
        return str(error)
    return None


class RayWorkers:
    def __init__(self, bundle: Bundle, options: JobOptions) -> None:
        self._format = options.form.format
        self._tokens: set[Place] = set()
        self._connection = connection = Connection(bundle, options)
        self._dispatcher = Dispatcher(connection, cache(partial(_options_error, bundle, options)))
        try:
            setup = self._ask(Call("setup")).value
        except BaseException:
            self.close()
            raise
        self.setup = setup.model_copy(update={"device": f"Ray, {connection.slots} {connection.unit}(s)"})

    def _ask(self, call: Call) -> Reply:
        ((_, reply),) = self._dispatcher.run(deque([Step(call)]))
        return reply

    def _leave_tokens(self, tasks: Sequence[Task]) -> None:
        for place in {token(task, self._connection.job_spec.id) for task in tasks}:
            self._tokens.add(place)
            place.write(b"")

    def check(self, task: Task) -> int | None:
        """As FileScorer.check. A file that crashes its workers gives None, so that the next is tried."""
        self._leave_tokens([task])
        reply = self._ask(Call("check", task))
        if isinstance(reply.error, BadFileError):
            raise reply.error
        return reply.value

    def _first_calls(self, task: Task, share: float, rows: int) -> list[Call]:
        """One call for the whole file, or one per part. `share` is its share of the job's `rows`.

        Parquet is split more finely, since a part can seek to its rows. In other formats each part reads all
        the rows before its own.
        """
        kind, slots = self._format or split_name(task.file.relative)[1], self._connection.slots
        if kind and READERS[kind].can_seek:
            slots = _PARTS_PER_SLOT * max(slots, _FEWEST_SLOTS)
        parts = min(round(share * slots), int(share * rows) // _FEWEST_PART_ROWS)
        if parts <= 1:
            return [Call("score", task)]
        return [Call("score_part", task, (part, parts)) for part in range(parts)]

    def score(self, tasks: Sequence[Task], rows: int, advance: Advance) -> Generator[Outcome, None, None]:
        """Yields an outcome per task.

        A large file is scored in parts, which write checkpoints. A final call joins those into the result.
        """
        self._leave_tokens(tasks)
        size = max(1, sum(task.file.stat.size for task in tasks))
        waiting = deque(
            Step(call, number)
            for number, task in enumerate(tasks)
            for call in self._first_calls(task, task.file.stat.size / size, rows)
        )
        parts_left, rows_in_parts = Counter(step.number for step in waiting), Counter[int]()
        lost: list[str] = []
        with closing(self._dispatcher.run(waiting)) as answers:
            for step, reply in answers:
                number, task = step.number, tasks[step.number]
                if step.call.method == "score_part":
                    new = 0 if reply.error else reply.value  # the final call retries a failed part's rows
                    advance(new)
                    rows_in_parts[number] += new
                    parts_left[number] -= 1
                    if not parts_left[number]:
                        waiting.appendleft(Step(Call("score", task), number))
                elif reply.error is None:
                    advance(reply.value.rows_scored)
                    yield Outcome(task, reply.value.result, reply.value.rows_scored + rows_in_parts[number])
                elif isinstance(reply.error, BadFileError):
                    yield Outcome(task, reply.error)
                else:
                    lost.append(str(task.file))
        if lost:
            raise OSError(
                f"{len(lost)} file(s) lost their Ray worker {ATTEMPTS} times, and may need more memory:"
                + "".join(f"\n- {name}" for name in lost)
            )

    def close(self) -> None:
        self._connection.close()
        for place in self._tokens:
            with suppress(OSError):
                place.delete()
