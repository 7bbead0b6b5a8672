"""Checks a file of the pipeline's, and writes its frames again with h5py and hdf5plugin.

Arguments: that file, the file to write, and how many frames. Prints the seconds that writing took.
"""

import sys
import time

import h5py
import hdf5plugin

# The frames repeat with this period, but for their numbers in the first pixels.
PERIOD = 16


def main(source: str, target: str, count: int) -> float:
    stored = h5py.File(source)["entry/data/data"]
    frames = stored[:PERIOD]
    last = len(stored) - 1
    if not (stored[last, 1:] == frames[last % PERIOD, 1:]).all() or frames.std() < 20:
        sys.exit("the pipeline's file is wrong")

    shape = frames.shape[1:]
    start = time.perf_counter()
    with h5py.File(target, "w") as file:
        data = file.create_dataset(
            "data",
            (count, *shape),
            frames.dtype,
            chunks=(1, *shape),
            **hdf5plugin.Bitshuffle(cname="lz4"),
        )
        for first in range(0, count, PERIOD):
            data[first : first + PERIOD] = frames
    return time.perf_counter() - start


if __name__ == "__main__":
    print(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
