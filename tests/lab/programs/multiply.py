"""usage: multiply.py SECONDS   Multiplies matrices, on as many threads as the BLAS chooses."""

import sys
import time

import numpy as np

matrix, end = np.ones((700, 700)), time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    matrix @ matrix
