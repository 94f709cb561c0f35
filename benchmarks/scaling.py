"""How runs scale with cores and ranks. Name any of the parts to run only those:

python benchmarks/scaling.py [cores] [ranks] [idle] [projection] [compilation]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from measure import show

import hpc_lens
from hpc_lens import api
from hpc_lens.engines.native import NativeEngine
from hpc_lens.products.kinds import Settings
from hpc_lens.products.mocks import example
from hpc_lens.runtime import launcher, tasks
from hpc_lens.runtime.pool import SerialPool, open_pool
from hpc_lens.runtime.progress import Progress
from hpc_lens.runtime.store import Store
from hpc_lens.sampling.driver import Driver, Goal

LENSTOOL_SECONDS = 0.085
MPIEXEC = Path(sys.executable).with_name("mpiexec")


class SleepingEngine(NativeEngine):
    """The native engine's answers, at LENSTOOL's speed and with next to none of its CPU."""

    def evaluate(self, scenes):
        end = time.monotonic() + float(os.environ["SLEEP"]) * len(scenes)
        fits = super().evaluate(scenes)
        time.sleep(max(end - time.monotonic(), 0))
        return fits


def install_sleeping_engine(folder):
    """As a plug-in would."""
    info = folder / "sleeping-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: sleeping\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[hpc_lens.engines]\nsleeping = scaling:SleepingEngine\n"
    )
    sys.path.append(str(folder))
    os.environ.update(PYTHONPATH=str(folder), SLEEP="0")


def on_ranks(ranks, function, **environment):
    """Call a function of this file under mpiexec, and return the numbers that it prints."""
    command = [MPIEXEC, "-n", str(ranks), sys.executable, __file__, function.__name__]
    printed = subprocess.check_output(command, env=os.environ | environment, text=True)
    return [float(word) for word in printed.split()]


def extend(model, path, steps, **options):
    """Add steps to a run. Returns the seconds spent on each of the driver's jobs."""
    before = hpc_lens.open_run(path)
    after = hpc_lens.sample(model, path, steps=before.steps + steps, ess=1e9, quiet=True, **options)
    earlier = before.checkpoint.seconds
    seconds = {
        name: value - earlier.get(name, 0) for name, value in after.checkpoint.seconds.items()
    }
    return {name: seconds[name] for name in ("sampling", "saving", "checking")}


def cores():
    model = example("cluster-2").model
    hpc_lens.sample(model, "cores.h5", seed=1, steps=10, quiet=True)
    one, two = (extend(model, "cores.h5", 1500, workers=workers) for workers in (1, 2))
    show(
        "Two cores against one, local workers",
        f"{sum(one.values()) / sum(two.values()):.2f}x",
        "1.8x",
    )
    (ranks,) = on_ranks(3, extend_on_three_ranks)
    show("Two cores against one, three MPI ranks", f"{sum(one.values()) / ranks:.2f}x", "1.8x")
    show("Checkpointing's share of a run", f"{two['saving'] / sum(two.values()):.2%}", "under 2%")


def extend_on_three_ranks():
    model = hpc_lens.open_run("cores.h5").model
    extend(model, "cores.h5", 2)  # so that every rank has loaded its compiled code
    print(sum(extend(model, "cores.h5", 1500).values()))


def ranks():
    options = {"engine": "sleeping", "moves": "stretch", "walkers": 62, "seed": 1}
    hpc_lens.sample(example("tiny").model, "ranks.h5", steps=2, quiet=True, **options)
    (seconds,) = on_ranks(32, extend_on_many_ranks, SLEEP=str(LENSTOOL_SECONDS))
    efficiency = 40 * 62 * LENSTOOL_SECONDS / (32 * seconds)
    show("32 ranks, the master among them, at 85 ms a call", f"{efficiency:.1%}", "90%")


def extend_on_many_ranks():
    model = hpc_lens.open_run("ranks.h5").model
    extend(model, "ranks.h5", 2)
    print(sum(extend(model, "ranks.h5", 40).values()))


def cpu_clock(_):
    return time.process_time()


def time_idling():
    with open_pool() as pool:
        before = pool.world.each(cpu_clock)
        time.sleep(3)
        worker = np.max(np.subtract(pool.world.each(cpu_clock), before)) / 3
        start = time.process_time()
        pool.map(time.sleep, [1.0] * 6)
        print(worker, (time.process_time() - start) / 3)


def idle():
    for who, share in zip(("worker", "master"), on_ranks(3, time_idling), strict=True):
        show(f"An idle {who}'s share of a core", f"{share:.1%}", "under 20%")


def time_messages():
    """The master's CPU seconds to send one task and take in its reply, of 20 kB."""
    with open_pool() as pool:
        pool.map(bytes, [20_000] * 10)
        start = time.process_time()
        pool.map(bytes, [20_000] * 5000)
        print((time.process_time() - start) / 5000)


class ProjectingPool(SerialPool):
    """Does all of the master's work for 1,023 workers, but runs only a few of their tasks.

    `away` is the CPU time of those, and `parallel` what they would take side by side.
    """

    size = 1023

    def __init__(self):
        super().__init__()
        self.away = self.parallel = self.messages = 0
        self.real = 0

    def map(self, function, items):
        packed = [tasks.pack(function, item) for item in items]
        replies, seconds = [], []
        is_walking = len(packed) == self.size
        for task in packed[:8] if is_walking else packed:
            start = time.process_time()
            replies.append(tasks.execute(task))
            seconds.append(time.process_time() - start)
        self.away += sum(seconds)
        self.parallel += max(seconds)
        self.real += np.mean(seconds) * is_walking
        self.messages += len(packed)
        return [tasks.unpack(replies[index % len(replies)]) for index in range(len(packed))]


def project(engine, message_seconds, steps=128):
    """Efficiency at 1,024 ranks, if workers wait while the master deals, stores and checks."""
    pool, sleep = ProjectingPool(), LENSTOOL_SECONDS * (engine == "sleeping")
    settings = Settings(engine, "hmc", pool.size, 1)
    sampler, header = api.start(example("cluster-2").model, settings, {})
    with closing(Store(Path(f"{engine}.h5"))) as store:
        store.begin(header)
        driver = Driver(sampler, pool, store, Goal(1e9, steps), Progress("", quiet=True))
        sampler.attach(pool, None)
        driver.save()
        while sampler.stage != "sampling":
            driver.advance()
        pool.away = pool.parallel = pool.messages = pool.real = 0
        start = time.process_time()
        while store.steps < steps:
            driver.advance()
            step_seconds = pool.real / store.steps + sleep
            driver.block = driver.steps_per_block(step_seconds)
            if store.steps < steps:
                driver.is_done()
        master = time.process_time() - start - pool.away + pool.messages * message_seconds
    work = pool.real + steps * sleep
    print(work, master, pool.parallel, pool.real, driver.checkpoint.seconds, pool.messages)
    return master / pool.messages, work / (pool.parallel + steps * sleep + master) * 1023 / 1024


def projection():
    (message_seconds,) = on_ranks(3, time_messages)
    show("The master's cost per message and reply", f"{1e6 * message_seconds:.0f} us")
    for engine, name in (("sleeping", "LENSTOOL"), ("native", "native")):
        per_task, efficiency = project(engine, message_seconds)
        show(f"The master's whole cost per task, {name}", f"{1e6 * per_task:.0f} us")
        show(f"PROJECTED efficiency of 1,024 ranks, {name}", f"{efficiency:.1%}", "80%")


def compile_and_count():
    from numba.core.event import install_recorder

    with install_recorder("numba:run_pass") as passes:
        hpc_lens.evaluate(example("tiny").model)
    print(len(passes.buffer))


def compilation():
    def compiler_passes(processes, cache):
        command = [sys.executable, __file__, compile_and_count.__name__]
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        started = [
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
            for _ in range(processes)
        ]
        return sum(int(process.communicate()[0]) for process in started)

    ratio = compiler_passes(8, "together") / compiler_passes(1, "alone")
    show("Compiler work of 8 cold starts at once, over 1", f"{ratio:.2f}", "about 1")


if __name__ == "__main__":
    names = sys.argv[1:] or ["cores", "ranks", "idle", "projection", "compilation"]
    if launcher.detect() or names == [compile_and_count.__name__]:
        globals()[names[0]]()
    else:
        os.environ.update(launcher.ONE_THREAD, UCX_NET_DEVICES="lo")
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            install_sleeping_engine(Path(scratch))
            for part in names:
                globals()[part]()
