"""Many runs in parallel, resumed from the result files."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from getpass import getuser
from pathlib import Path
from typing import Any

import filelock
import joblib
import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks import record
from benchmarks.regret import results
from benchmarks.regret.batch_loop import BatchFactory, run_batch
from benchmarks.regret.loop import DUELS, Factory, Trace, run
from benchmarks.regret.methods import BOX_ONLY
from benchmarks.regret.results import Key
from benchmarks.regret.tasks import JUDGES, Box, load_task

CAP_SECONDS = 300.0


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Keep torch and BLAS to one core, so that the methods' times can be compared."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield


def claim_slot(directory: Path) -> tuple[int, filelock.BaseFileLock]:
    """The lowest number that no other worker holds, and the lock that keeps it."""
    slot = 0
    while True:
        lock = filelock.FileLock(directory / f"hbtorch-regret-{getuser()}-{slot}.lock")
        with suppress(filelock.Timeout):
            lock.acquire(blocking=False)
            return slot, lock
        slot += 1


@cache
def _get_worker_slot() -> tuple[int, filelock.BaseFileLock]:
    return claim_slot(Path(tempfile.gettempdir()))


@cache
def _get_worker_environment(use_gpu: bool) -> dict[str, Any]:
    """Where this process runs. The workers of a machine take its GPUs in turn."""
    if not (use_gpu and torch.cuda.device_count()):
        return record.environment() | {"device": "cpu"}
    device = f"cuda:{_get_worker_slot()[0] % torch.cuda.device_count()}"
    return record.environment() | {"device": device, "gpu": torch.cuda.get_device_name(device)}


def _run_on_worker(
    keys: Sequence[Key],
    factory: Factory | BatchFactory,
    path: Path | None,
    use_gpu: bool,
    duels: int,
    cap_seconds: float,
) -> list[tuple[Key, Trace, dict[str, Any]]]:
    """The runs of one method, problem and judge."""
    environment = _get_worker_environment(use_gpu)
    task = load_task(keys[0].problem, path)
    judge = keys[0].judge
    device = environment["device"]
    with limit_to_one_thread():
        if isinstance(factory, BatchFactory):
            traces = run_batch(
                factory, task, judge, [key.seed for key in keys], duels=duels, device=device
            )
        else:
            limits = {"duels": duels, "cap_seconds": cap_seconds}
            traces = [
                run(partial(factory, device=device), task, judge, key.seed, **limits)
                for key in keys
            ]
    return [(key, trace, environment) for key, trace in zip(keys, traces, strict=True)]


def _group_keys(
    keys: Iterable[Key], factories: Mapping[str, Factory | BatchFactory]
) -> list[list[Key]]:
    """One job for all the seeds of a batched method, and one for each seed of the others."""
    jobs = defaultdict(list)
    for key in keys:
        jobs[key[:3] if isinstance(factories[key.method], BatchFactory) else key].append(key)
    return list(jobs.values())


def plan_runs(
    methods: Iterable[str],
    problems: Iterable[str],
    judges: Iterable[str],
    seeds: Iterable[int],
    paths: Mapping[str, Path | None],
) -> list[Key]:
    """The runs that make sense, seed by seed, so that a suite cut short is still balanced."""
    keys = []
    for seed, problem, judge, method in itertools.product(seeds, problems, judges, methods):
        task = load_task(problem, paths.get(problem))
        if isinstance(task, Box) or method not in BOX_ONLY:
            simulated = task.judges == tuple(JUDGES)
            keys.append(Key(method, problem, judge if simulated else task.judges[0], seed))
    return list(dict.fromkeys(keys))


def run_suite(
    keys: Iterable[Key],
    factories: Mapping[str, Factory | BatchFactory],
    directory: Path,
    *,
    paths: Mapping[str, Path | None],
    duels: int = DUELS,
    cap_seconds: float = CAP_SECONDS,
    workers: int | None = None,
    scheduler: str | None = None,
    use_gpu: bool = True,
) -> None:
    """Do the runs that ``directory`` lacks, in local processes or on a Dask cluster."""
    done = results.read_traces(directory)
    if lengths := {t.duels[-1] for t in done.values() if t.status == "finished"} - {duels}:
        raise ValueError(
            f"Expected runs of {duels} duels in {directory}, found runs of {min(lengths)}. "
            "Choose another directory with --results."
        )
    job = partial(_run_on_worker, use_gpu=use_gpu, duels=duels, cap_seconds=cap_seconds)
    groups = _group_keys((key for key in keys if key not in done), factories)
    jobs = [joblib.delayed(job)(g, factories[g[0].method], paths.get(g[0].problem)) for g in groups]
    writer = results.Writer(directory)
    with ExitStack() as stack:
        if scheduler is not None:
            from distributed import Client

            client = stack.enter_context(Client(scheduler))
            if max(client.nthreads().values(), default=1) > 1:
                raise ValueError("Runs are timed by process: start Dask workers with --nthreads 1.")
            stack.enter_context(joblib.parallel_config(backend="dask"))
        elif workers is None and use_gpu:
            workers = torch.cuda.device_count()
        parallel = joblib.Parallel(workers or -1, return_as="generator_unordered", batch_size=1)
        progress = stack.enter_context(tqdm(total=sum(map(len, groups)), unit="run"))
        for outcomes in parallel(jobs):
            for outcome in outcomes:
                writer.append(*outcome)
            progress.update(len(outcomes))
