"""The pool and the repository, under threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import until
from whisper_live.engine.pool import Pool, PoolClosedError
from whisper_live.engine.repository import Repository, RepositoryFullError


class Model:
    closed = False

    def close(self):
        assert not self.closed
        self.closed = True


def test_a_context_comes_back_after_an_error_and_a_wait_times_out():
    pool = Pool(["only"])
    with pytest.raises(ZeroDivisionError), pool.lease():
        raise ZeroDivisionError
    with pool.lease() as context, pytest.raises(TimeoutError), pool.lease(0.01):
        pass
    assert (context, pool.stats().in_use, pool.stats().waiting) == ("only", 0, 0)


def test_waiters_are_served_in_order():
    pool, served = Pool([None]), []

    def wait(number):
        with pool.lease():
            served.append(number)

    with ThreadPoolExecutor(8) as threads, pool.lease():
        for number in range(8):
            threads.submit(wait, number)
            until(lambda number=number: pool.stats().waiting > number)
    assert served == list(range(8))


def test_closing_waits_for_the_running_lease_and_refuses_the_next():
    pool = Pool(["only"])
    with ThreadPoolExecutor(1) as thread:
        with pool.lease():
            closing = thread.submit(pool.close)
            with pytest.raises(PoolClosedError), pool.lease():
                pass
            assert not closing.done()
        assert closing.result() == ["only"]


def test_sixteen_holders_at_once_cause_one_load_and_the_last_unloads():
    repository, loads, arrived = Repository(), [], threading.Barrier(16)

    def load():
        loads.append(Model())
        threading.Event().wait(0.1)
        return loads[-1]

    def acquire(holder):
        arrived.wait()
        return repository.acquire(holder, "key", load)

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(acquire, range(16))) == loads * 16
    for holder in range(16):
        assert not loads[0].closed
        repository.release(holder)
    assert (loads[0].closed, repository.loaded()) == (True, [])


def test_a_failed_load_is_tried_again():
    repository = Repository()
    with pytest.raises(ZeroDivisionError):
        repository.acquire("a", "key", lambda: 1 / 0)
    assert repository.acquire("a", "key", Model) is repository.get("a")


def test_an_idle_model_stays_for_a_while():
    lasting, brief = Repository(idle_s=600), Repository(idle_s=0.01)
    model = lasting.acquire("a", "key", Model)
    lasting.release("a")
    assert lasting.acquire("b", "key", Model) is model
    lasting.close()
    assert model.closed

    model = brief.acquire("a", "key", Model)
    brief.release("a")
    until(lambda: model.closed)


def test_at_the_cap_an_idle_model_makes_room_and_a_used_one_does_not():
    repository = Repository(idle_s=600, max_loaded=2)
    first, second = (repository.acquire(name, name, Model) for name in "ab")
    with pytest.raises(RepositoryFullError, match="limit of 2"):
        repository.acquire("c", "c", Model)
    repository.release("b")
    repository.acquire("c", "c", Model)
    assert (first.closed, second.closed, len(repository.loaded())) == (False, True, 2)
