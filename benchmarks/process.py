"""Whole processes: starting up, and living beside others."""

import compileall
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import typednn as tn
from benchmarks.report import ratio, row, table

# Each imports, compiles, trains 2-64-64-3 for 400 epochs of shuffled batches of 64, and evaluates.
LOAD = "import sys, numpy as np; x, y, x_held, y_held, *weights = np.load(sys.argv[1]).values()\n"
SPIRALS = {
    "typednn": """
import typednn as tn
model = tn.mlp([2, 64, 64, 3], rng=0)
state = tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.03))
state, _ = tn.fit(state, x, y, epochs=400, batch_size=64)
print(tn.evaluate(state.model, state.loss, x_held, y_held)["accuracy"])
""",
    "JAX": """
import jax, jax.numpy as jnp
def logits(w, x):
    return jax.nn.relu(jax.nn.relu(x @ w[0] + w[1]) @ w[2] + w[3]) @ w[4] + w[5]
def step(w, batch):
    one_hot = jax.nn.one_hot(batch[1], 3)
    loss = lambda w: -(jax.nn.log_softmax(logits(w, batch[0])) * one_hot).sum(1).mean()
    value, grads = jax.value_and_grad(loss)(w)
    return [p - 0.03 * g for p, g in zip(w, grads)], value
@jax.jit
def epoch(w, x, y):
    full = len(x) // 64 * 64
    w, losses = jax.lax.scan(step, w, (x[:full].reshape(-1, 64, 2), y[:full].reshape(-1, 64)))
    return step(w, (x[full:], y[full:]))[0], losses
rng = np.random.default_rng(0)
for _ in range(400):
    order = rng.permutation(len(x))
    weights, _ = epoch(weights, x[order], y[order])
print((np.asarray(jax.jit(logits)(weights, x_held)).argmax(1) == y_held).mean())
""",
    "scikit-learn": """
from sklearn.neural_network import MLPClassifier
settings = dict(solver="sgd", momentum=0, alpha=0, batch_size=64, learning_rate_init=0.03)
model = MLPClassifier((64, 64), max_iter=400, n_iter_no_change=400, random_state=0, **settings)
print(model.fit(x, y).score(x_held, y_held))
""",
    "PyTorch": """
import torch
w = [torch.tensor(array, requires_grad=True) for array in weights]
def logits(x):
    return ((x @ w[0] + w[1]).relu() @ w[2] + w[3]).relu() @ w[4] + w[5]
x, y, optimizer = torch.tensor(x), torch.tensor(y), torch.optim.SGD(w, 0.03)
for _ in range(400):
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits(x[rows]), y[rows]).backward()
        optimizer.step()
print((logits(torch.tensor(x_held)).argmax(1).numpy() == y_held).mean())
""",
}

TRAINER = """
import sys, time
from benchmarks.cases import TRAINING
from benchmarks.contestants import Problem, ours
case = next(case for case in TRAINING if case.name == sys.argv[1])
run = ours.train_epoch(Problem(case, [], *case.data()))
run()
print(flush=True)
input()
"""
TIMED = """
start, passes = time.perf_counter(), 0
while time.perf_counter() - start < 2:
    passes += bool(run())
print((time.perf_counter() - start) / passes)
"""
IDLE = """
time.sleep(0.1)
start = time.process_time()
time.sleep(1)
print(time.process_time() - start)
"""
ENDLESS = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    while True:
        run()
except KeyboardInterrupt:
    print(0, flush=True)
"""
MANY_SIZES = """
import numpy as np, typednn as tn
from benchmarks.worker import peak_megabytes
model, predict = tn.mlp([8, 16, 2], rng=0), tn.jit(tn.predict)
for rows in range(1, 1001):
    predict(model, np.ones((rows, 8), np.float32))
    if rows % 250 == 0:
        print(f"{peak_megabytes():.0f}")
"""


def spiral(options) -> None:
    """A whole process that imports, compiles and trains."""
    compileall.compile_dir(tn.__path__[0], quiet=1)  # as pip has done for the peers
    training, held_out = tn.datasets.split(*tn.datasets.spiral())
    weights = tn.leaves(tn.mlp([2, 64, 64, 3], rng=0)).values()
    seconds, accuracy = {name: [] for name in SPIRALS}, {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "spiral.npz"
        np.savez(file, *training, *held_out, *weights)
        for _ in range(options.rounds):
            for name, script in SPIRALS.items():
                start = time.perf_counter()
                output = subprocess.check_output(
                    [sys.executable, "-W", "ignore", "-c", LOAD + script, file]
                )
                seconds[name].append(time.perf_counter() - start)
                accuracy[name] = float(output)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    table(
        "A whole process that trains the spiral",
        "library",
        "s",
        "held-out accuracy",
        "typednn's speed",
    )
    for name, median in medians.items():
        speed = "" if name == "typednn" else ratio(median / medians["typednn"], 2.5)
        row(name, f"{median:.2f}", f"{accuracy[name]:.3f}", speed)


def _start(script: str, case: str, count: int = 1) -> list[subprocess.Popen]:
    """Processes that have each compiled `case`, and now run `script` together."""
    command = [sys.executable, "-c", TRAINER + script, case]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **pipes) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    return processes


def _answers(processes: list[subprocess.Popen]) -> list[float]:
    return [float(process.communicate()[0]) for process in processes]


def neighbours(options) -> None:
    """Sharing the cores, idling, Ctrl-C and the size of the cache."""
    table(
        "Threads as neighbours",
        "model",
        "two at once, times the time alone",
        "idle CPU",
        "Ctrl-C, ms",
    )
    for case in ("tabular", "medium", "cnn", "large"):
        (alone,), together = (_answers(_start(TIMED, case, count)) for count in (1, 2))
        (idle,), (endless,) = _answers(_start(IDLE, case)), _start(ENDLESS, case)
        time.sleep(0.5)
        start = time.perf_counter()
        endless.send_signal(signal.SIGINT)
        endless.stdout.readline()
        delay = time.perf_counter() - start
        endless.communicate()
        row(case, ratio(max(together) / alone), f"{idle:.1%}", f"{delay * 1e3:.0f}")
    sizes = subprocess.check_output([sys.executable, "-c", MANY_SIZES], text=True).split()
    print(f"\nPeak memory after 250, 500, 750 and 1,000 batch sizes: {', '.join(sizes)} MB.")
