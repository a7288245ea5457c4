"""Lists the calls that give another value each time, because they read the clock or draw by chance."""

import re
from functools import cache
from typing import Literal

Nondeterminism = Literal["clock", "random"]

_CALLS: dict[Nondeterminism, str] = {
    "clock": r"""
        datetime\.(?:datetime|date)\.(?:now|utcnow|today) | time\.time(?:_ns)? | arrow\.(?:utc)?now
        | pendulum\.(?:DateTime\.)?(?:now|today|yesterday|tomorrow|utcnow) | pandas\.Timestamp\.(?:now|today|utcnow)
        | airflow\.(?:\w+\.)*(?:timezone\.utcnow|timezone\.datetime\.(?:utc)?now|days_ago)""",
    "random": r"""
        uuid\.uuid[1467] | secrets\.(?:token_\w+|choice|rand\w+|SystemRandom) | os\.urandom | builtins\.hash
        | (?:numpy\.)?random\.(?:random|rand|randn|randint|randrange|randbytes|choices?|sample|shuffle
            |permutation|getrandbits|uniform|triangular|gauss|normal|\w+variate)""",
}
# One more argument gives these the moment or the seed.
_BY_DEFAULT: dict[tuple[str, int], Nondeterminism] = {
    ("time.strftime", 1): "clock",
    ("time.gmtime", 0): "clock",
    ("time.localtime", 0): "clock",
    ("time.ctime", 0): "clock",
    ("random.Random", 0): "random",
    ("numpy.random.default_rng", 0): "random",
}


@cache
def nondeterminism_of(name: str, arguments: int) -> Nondeterminism | None:
    """Tell whether a call reads the clock, draws by chance, or does neither.

    `name` is qualified as the code imports it, such as `datetime.datetime.now`, and `arguments` is how many it is
    given. The caller must allow for an earlier `random.seed`, and for `hash`, which varies only for text.
    """
    listed = (kind for kind, pattern in _CALLS.items() if re.fullmatch(pattern, name, re.VERBOSE))
    return next(listed, _BY_DEFAULT.get((name, arguments)))
