"""Run the kernels' differential checks on random seeds: `kernels.py TARGET SECONDS [SEED]`.

tests/fuzz/run starts it in a sanitized build. It runs for minutes, so it is no part of CI.
"""

import faulthandler
import itertools
import random
import runpy
import sys
import time
import traceback
from pathlib import Path

TESTS = Path(__file__).parent.parent
TARGETS = {
    "scanner": "mappers/parsing/test_scanner.py",
    "hash": "core/test_key_index.py",
    "sort": "core/test_frames.py",
    "accumulators": "reducers/test_accumulators.py",
    "inflate": "storage/test_streams.py",
}


def main(target, seconds, first_seed=None):
    sys.path.insert(0, str(TESTS))
    weights = runpy.run_path(str(TESTS / TARGETS[target]))["CHECKS"]
    first_seed = int(first_seed or random.getrandbits(48))
    print(f"{target}: first seed {first_seed}", flush=True)  # A sanitizer aborts the process.
    deadline = time.monotonic() + float(seconds)
    findings = set()
    for seed in itertools.count(first_seed):
        faulthandler.dump_traceback_later(60, exit=True)  # A hang.
        rng = random.Random(seed)
        (check,) = rng.choices(list(weights), list(weights.values()))
        try:
            check(rng)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (location := f"{frame.filename}:{frame.lineno}") not in findings:
                findings.add(location)
                print(f"seed {seed}: {check.__name__}: {location}: {error!r:.700}", flush=True)
        if time.monotonic() > deadline:
            break
    print(f"{target}: {seed - first_seed + 1:,} inputs, {len(findings)} findings")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
