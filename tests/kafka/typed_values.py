"""Random scalars that favour the edges of their types. CALVE_SEED and CALVE_SCHEMAS vary a run."""

import math
import os
import struct

SEED = int(os.environ.get("CALVE_SEED", "1"))
SCHEMAS = int(os.environ.get("CALVE_SCHEMAS", "16"))

TEXTS = ["", " ", "null", "NaN", "1,5", "007", 'a"b\\c\n', "é", "冰山", "🧊", "\0", "x" * 200]
# The first and the last second of Python's calendar, since 1970.
SECONDS = (-62135596800, 253402300799)


def integer(random, low, high):
    """Varints of every length are about equally likely."""
    sized = random.choice([-1, 1]) * random.getrandbits(random.randint(1, high.bit_length()))
    return min(max(random.choice([low, high, 0, -1, sized, sized, sized, sized]), low), high)


def signed(random, bits):
    return integer(random, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def floating(random, bits):
    if random.random() < 0.3:
        return random.choice([0.0, -0.0, 1.5, math.inf, -math.inf, math.nan])
    return struct.unpack("f" if bits == 32 else "d", random.randbytes(bits // 8))[0]


def text(random):
    return "".join(random.choices(TEXTS, k=random.randint(1, 2)))


def binary(random):
    return random.randbytes(random.choice([0, 1, 5, 130]))


def length(random):
    return random.choice([0, 1, 1, 2, 4])
