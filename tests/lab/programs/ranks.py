"""usage: ranks.py SECONDS [WORKING]   An MPI program whose ranks work and meet at barriers.

With WORKING, only so many ranks work, and the others wait for them without spinning.
"""

import sys
import time

from mpi4py import MPI

world, seconds = MPI.COMM_WORLD, float(sys.argv[1])
working = int(sys.argv[2]) if sys.argv[2:] else world.size
end = time.monotonic() + seconds
while world.rank < working and time.monotonic() < end:
    sum(range(100_000))
meeting = world.Ibarrier()
while not meeting.Test():
    time.sleep(1)
