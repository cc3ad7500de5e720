"""A transformer that learns to continue a text file, one character at a time.

    python examples/char_transformer.py book.txt

The last tenth of the file is held out. Losses are in nats a character.
"""

import argparse
import math
from pathlib import Path

import numpy as np

import typednn as tn
from typednn import Array

BATCH_SIZE = 16
HEADS = 4
Network = tn.Sequential[*tuple[tn.Layer, ...]]


def network(vocab: int, context: int, dim: int, blocks: int, rng: np.random.Generator) -> Network:
    return tn.sequential(
        tn.Embedding.init(vocab, dim, rng=rng),
        tn.PositionEmbedding.init(context, dim, rng=rng),
        *(tn.transformer_block(dim, HEADS, 4 * dim, causal=True, rng=rng) for _ in range(blocks)),
        tn.LayerNorm.init(dim),
        tn.Linear.init(dim, vocab, rng=rng),
    )


def windows(ids: Array, context: int, offset: int = 0) -> tuple[Array, Array]:
    """Rows of `context` characters from `offset` on, and the character that follows each one."""
    rows = len(ids) // context - 1  # as many for any offset below `context`
    span = ids[offset : offset + rows * context + 1]
    return span[:-1].reshape(rows, context), span[1:].reshape(rows, context)


@tn.jit
def logits_at(model: Network, window: Array, position: Array) -> Array:
    """`position` is an array, so one compiled function serves every length of text."""
    return tn.predict(model, window)[0, position]


def sample(
    model: Network,
    prompt: Array,
    length: int,
    context: int,
    temperature: float,
    rng: np.random.Generator,
) -> list[int]:
    ids = list(prompt)
    for _ in range(length):
        recent = ids[-context:]
        # Attention is causal, so what fills the rest of the window makes no difference.
        window = np.pad(recent, (0, context - len(recent)))[None]
        logits = logits_at(model, window, np.array(len(recent) - 1))
        ids.append(np.argmax(logits + temperature * rng.gumbel(size=logits.shape)))
    return ids


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="text in UTF-8")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--context", type=int, default=64, help="characters seen at once")
    parser.add_argument("--dim", type=int, default=96)
    parser.add_argument("--blocks", type=int, default=2)
    parser.add_argument("--length", type=int, default=400, help="of the sample")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    context, rng = options.context, np.random.default_rng(options.seed)

    try:
        text = options.file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.file}: {error}")
    if len(text) < 20 * context:
        parser.error(f"a context of {context} needs {20 * context} characters, not {len(text)}")
    alphabet, ids = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    training, held_out = np.split(ids, [len(ids) * 9 // 10])

    steps = options.epochs * math.ceil(len(windows(training, context)[0]) / BATCH_SIZE)
    rate = tn.Warmup(tn.CosineDecay(6e-3, steps), steps // 20 + 1)
    optimizer = tn.ClipByGlobalNorm(tn.AdamW(rate, betas=(0.9, 0.99), weight_decay=0.1), 1.0)
    model = network(len(alphabet), context, options.dim, options.blocks, rng)
    state = tn.TrainState.init(model, tn.CrossEntropy(), optimizer, seed=options.seed)
    for epoch in range(1, options.epochs + 1):
        x, y = windows(training, context, offset=int(rng.integers(context)))
        state, loss = tn.train_epoch(state, x, y, batch_size=BATCH_SIZE)
        validation = tn.evaluate(state.model, state.loss, *windows(held_out, context))["loss"]
        print(f"epoch {epoch}: loss {loss:.3f}, validation loss {validation:.3f}", flush=True)

    written = sample(state.model, ids[:1], options.length, context, options.temperature, rng)
    print("".join(map(chr, alphabet[written])))
    return validation


if __name__ == "__main__":
    main()
