"""Where jobs run: on Ray, or one after another in this process."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .cluster import joined_ray, local_ray


class JobLost(Exception):
    """A job gave no result, for a reason outside it, such as the death of its worker."""


class Pool(ABC):
    """A handle stands for a value. Given to a job as an argument, it arrives as that value."""

    workers: int

    @abstractmethod
    def share(self, value: object) -> Any:
        """A handle to a value that many jobs will read."""

    @abstractmethod
    def submit(self, job: Callable[..., Any], *arguments: Any, gpu: bool = False) -> Any: ...

    @abstractmethod
    def submit_pair(self, job: Callable[..., tuple[Any, Any]], *arguments: Any) -> tuple[Any, Any]:
        """A handle to each of the job's two results, so that one can stay with the workers."""

    @abstractmethod
    def first_finished(self, handles: Sequence[Any]) -> Any: ...

    @abstractmethod
    def result(self, handle: Any) -> Any: ...


class _Deferred:
    def __init__(self, job: Callable[..., Any], *arguments: Any) -> None:
        self._call: tuple[Any, ...] | None = (job, *arguments)

    def value(self) -> Any:
        if self._call is not None:
            job, *arguments = (x.value() if isinstance(x, _Deferred) else x for x in self._call)
            self._value, self._call = job(*arguments), None
        return self._value


class _InProcess(Pool):
    workers = 1

    def share(self, value: object) -> Any:
        return value

    def submit(self, job: Callable[..., Any], *arguments: Any, gpu: bool = False) -> Any:
        return _Deferred(job, *arguments)

    def submit_pair(self, job: Callable[..., tuple[Any, Any]], *arguments: Any) -> tuple[Any, Any]:
        pair = _Deferred(job, *arguments)
        return _Deferred(tuple.__getitem__, pair, 0), _Deferred(tuple.__getitem__, pair, 1)

    def first_finished(self, handles: Sequence[Any]) -> Any:
        return handles[0]

    def result(self, handle: Any) -> Any:
        return handle.value()


def _call(job: Callable[..., Any], *arguments: Any) -> Any:
    return job(*arguments)


class _OnRay(Pool):
    def __init__(self) -> None:
        import ray

        self._ray = ray
        self._remote: Any = ray.remote(_call)
        resources = ray.cluster_resources()
        self.workers = max(int(resources.get("CPU", 1)), 1)
        # Small networks leave most of a GPU idle, so a few stacks share one.
        self._gpu_share = 0.25

    def share(self, value: object) -> Any:
        return self._ray.put(value)

    def submit(self, job: Callable[..., Any], *arguments: Any, gpu: bool = False) -> Any:
        return self._remote.options(num_gpus=self._gpu_share * gpu).remote(job, *arguments)

    def submit_pair(self, job: Callable[..., tuple[Any, Any]], *arguments: Any) -> tuple[Any, Any]:
        first, second = self._remote.options(num_returns=2).remote(job, *arguments)
        return first, second

    def first_finished(self, handles: Sequence[Any]) -> Any:
        return self._ray.wait(list(handles), fetch_local=False)[0][0]

    def result(self, handle: Any) -> Any:
        try:
            return self._ray.get(handle)
        except self._ray.exceptions.RayTaskError:
            raise
        except self._ray.exceptions.RayError as error:
            raise JobLost(f"{type(error).__name__}: {error}") from error


@contextmanager
def open_pool(workers: int | None, address: str | None) -> Iterator[Pool]:
    """`workers` of 0 never imports Ray. None means one for each core."""
    if address is None and workers == 0:
        yield _InProcess()
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with local_ray(workers or cores or 1) if address is None else joined_ray(address):
        yield _OnRay()
