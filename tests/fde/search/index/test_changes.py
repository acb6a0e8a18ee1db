"""An index agrees with a plain dict and exact MaxSim, whatever happens to it and to its writers."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from speedproof.errors import BusyError, DiskFullError
from speedproof.fde import SearchIndex

from fde.search.samples import DIMENSION, documents, exact_maxsim, file_contents
from support import unit_tokens

pytestmark = pytest.mark.usefixtures("small_scale")

QUERY = unit_tokens(np.random.default_rng(99), 4, DIMENSION)
# Six bits leave a thousandth of a residual's variance. So a product errs by about sqrt(0.001 / 16) = 0.008, and a sum
# of four by 0.016. Different documents' scores differ by about 0.4.
TOLERANCE = 0.08
WRITING_FILES = ("changes.py", "files.py", "manifest.py", "atomic.py")


def agrees(index, expected):
    hits = index.search([QUERY], k=10_000)
    if index.ids != list(expected) or len(index) != len(expected) or sorted(hits.ids[0]) != sorted(expected):
        return False
    exact = [exact_maxsim(QUERY, expected[key]) for key in hits.ids[0]]
    return (np.diff(hits.scores[0]) <= 0).all() and np.allclose(hits.scores[0], exact, atol=TOLERANCE, rtol=0)


def random_change(rng, before):
    """Return a change to an index, and the dict after it."""
    kind = rng.choice(["add", "add", "add", "delete", "compact"])
    if kind == "compact":
        return lambda index: index.compact(), before
    if kind == "delete":
        ids = [key for key in before if rng.random() < rng.choice([0.2, 1.5])]
        if rng.random() < 0.2:
            ids = list(before)
        return lambda index: index.delete(ids), {key: before[key] for key in before if key not in ids}
    ids = [f"doc {number}" for number in rng.choice(60, rng.integers(0, 25), replace=False)]
    added = dict(zip(ids, documents(rng, len(ids), shortest=0), strict=True))
    after = {key: before[key] for key in before if key not in added} | added
    return lambda index: index.add(iter(added.values()), ids=ids), after


def stop_at_line(number, stop):
    """Call `stop` before the writing code runs its line of that number, counted from now."""
    remaining = number

    def trace(frame, event, _):
        nonlocal remaining
        if not frame.f_code.co_filename.endswith(WRITING_FILES):
            return None
        remaining -= event == "line"
        if remaining == 0 and event == "line":
            stop()
        return trace

    sys.settrace(trace)


def is_killed_in(change, index, line):
    """Make the change in a child process that is killed at that line, and return whether it got that far."""
    child = os.fork()
    if child == 0:
        try:
            stop_at_line(line, lambda: os.kill(os.getpid(), signal.SIGKILL))
            change(index)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def size_on_disk(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


@pytest.fixture
def compiled(tmp_path):
    """Have the kernels ready, so that no child process compiles them."""
    for first_stage in ("centroids", "fde"):
        SearchIndex.create(tmp_path / first_stage, first_stage=first_stage).add(documents(np.random.default_rng(0), 60))


@pytest.mark.usefixtures("compiled")
@pytest.mark.filterwarnings("ignore:bucket collapse", "ignore:.*fork")
@pytest.mark.parametrize(("seed", "first_stage"), [(0, "centroids"), (1, "centroids"), (2, "centroids"), (3, "fde")])
def test_adds_deletes_reopenings_and_kills_agree_with_a_dict(tmp_path, seed, first_stage):
    rng = np.random.default_rng(seed)
    index = SearchIndex.create(tmp_path / "index", bits=6, first_stage=first_stage)
    reader = SearchIndex.open(index.folder)
    expected = {}
    kills = 0
    for _ in range(60):
        change, after = random_change(rng, expected)
        if rng.random() < 0.6:
            change(index)
            expected = after
        elif is_killed_in(change, index, int(rng.integers(1, 700))):
            kills += 1
            if not agrees(index, expected):
                expected = after
        else:
            expected = after
        if rng.random() < 0.3:
            index = SearchIndex.open(index.folder)
        assert agrees(index, expected)
        assert agrees(reader, expected)
    assert kills


@pytest.mark.usefixtures("compiled")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["start compressing", "replace", "compact"])
def test_a_kill_anywhere_leaves_the_state_before_or_after(tmp_path, kind):
    rng = np.random.default_rng(0)
    before = dict(enumerate(documents(rng, 10 if kind == "start compressing" else 30)))
    added = dict(enumerate(documents(rng, 14, shortest=12), 5))
    after = {key: before[key] for key in before if key not in added} | added
    outcomes = set()
    for line in range(1, 10_000, 23):
        index = SearchIndex.create(tmp_path / str(line), bits=6)
        index.add(before.values())
        if kind == "compact":
            index.add(added.values(), ids=list(added))
            is_killed = is_killed_in(SearchIndex.compact, index, line)
        else:
            is_killed = is_killed_in(lambda index: index.add(added.values(), ids=list(added)), index, line)
        reopened = SearchIndex.open(index.folder)
        outcomes.add((is_killed, agrees(reopened, after)))
        assert agrees(reopened, after) or (kind != "compact" and agrees(reopened, before))

        reopened.add(added.values(), ids=list(added))  # The next writer clears away what the killed one left.
        assert agrees(reopened, after)
        assert size_on_disk(index.folder) == reopened.size_bytes
        if not is_killed:
            break
    assert {(True, True), (False, True)} <= outcomes


def test_a_stream_that_fails_adds_nothing(tmp_path):
    rng = np.random.default_rng(0)
    index = SearchIndex.create(tmp_path)
    index.add(documents(rng, 5))
    before = file_contents(tmp_path)

    def interrupted():
        yield from documents(rng, 100)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index.add(interrupted())
    assert file_contents(tmp_path) == before


def test_a_full_disk_is_named_and_adds_nothing(tmp_path):
    import resource

    index = SearchIndex.create(tmp_path)
    index.add(documents(np.random.default_rng(0), 40))
    before = file_contents(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(DiskFullError, match=r"\.bin: cannot be written"):
            index.add(documents(np.random.default_rng(1), 1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file_contents(tmp_path) == before


def test_readers_go_on_beside_a_writer_and_a_second_writer_waits_or_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    first, second, third = (dict(enumerate(documents(rng, 40), start)) for start in (0, 100, 200))
    index = SearchIndex.create(tmp_path, bits=6)
    index.add(first.values())
    is_halfway, may_finish = threading.Event(), threading.Event()

    def slowly():
        yield from second.values()
        is_halfway.set()
        assert may_finish.wait(60)

    with ThreadPoolExecutor(2) as pool:
        writing = pool.submit(index.add, slowly(), ids=list(second))
        assert is_halfway.wait(60)
        waiting = pool.submit(SearchIndex.open(tmp_path).add, third.values(), ids=list(third))
        try:
            assert agrees(index, first) and agrees(SearchIndex.open(tmp_path), first)
            with pytest.raises(BusyError, match="another writer"):
                SearchIndex.open(tmp_path, wait_seconds=0).delete([0])
            assert not waiting.done()
        finally:
            may_finish.set()
        writing.result(), waiting.result()
    assert agrees(index, first | second | third)


def test_a_reader_sees_only_whole_states_while_folders_are_replaced(tmp_path):
    rng = np.random.default_rng(0)
    expected = dict(enumerate(documents(rng, 40)))
    index = SearchIndex.create(tmp_path, bits=6)
    index.add(expected.values())

    def churn():
        for _ in range(25):
            index.add(expected.values(), ids=list(expected))
            index.compact()

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(churn)
        while not writing.done():
            assert agrees(index, expected) and agrees(SearchIndex.open(tmp_path), expected)
        writing.result()


def test_compaction_frees_room_and_changes_no_score(tmp_path):
    index = SearchIndex.create(tmp_path)
    index.add(documents(np.random.default_rng(0), 2000, shortest=10, longest=10))
    index.delete(range(1, 2000, 2))
    before, size = index.search([QUERY], k=1000), size_on_disk(tmp_path)
    index.compact()
    after = index.search([QUERY], k=1000)
    np.testing.assert_allclose(after.scores[0], before.scores[0], atol=1e-3)
    assert sorted(after.ids[0]) == list(range(0, 2000, 2))
    assert size - size_on_disk(tmp_path) >= 10_000 * 8  # Each token has a code, a scale and a word of digits.
