"""A peer of speed.py: lists from implicit's ALS, with each user folded in from their history, on one thread.

Takes a file of `users` and `items`, the log as numbers, and of `asked`, the users to make lists for; and k. Prints a
line once it is fitted, then the seconds of one batched call for each line that it reads. The users' rows are ready
beforehand, and the lists stay arrays of numbers.
"""

import sys
import time

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits


def main() -> None:
    threadpool_limits(1)
    log, k = np.load(sys.argv[1]), int(sys.argv[2])
    matrix, asked = csr_matrix((np.ones(len(log["users"]), np.float32), (log["users"], log["items"]))), log["asked"]
    model = AlternatingLeastSquares(64, regularization=30, alpha=5, iterations=10, num_threads=1, random_state=0)
    model.fit(matrix, show_progress=False)
    rows = matrix[asked]
    model.recommend(asked[:10], rows[:10], k, recalculate_user=True)  # the first call also works out YtY
    print("fitted", flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        model.recommend(asked, rows, k, recalculate_user=True)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main()
