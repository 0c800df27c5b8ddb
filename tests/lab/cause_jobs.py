"""Jobs with one fault each, which the report must name, and healthy jobs that look like them."""

from advice_jobs import Job, healthy

BLUR = "gm benchmark -duration 75 convert -size 300x300 xc:gray -gaussian 0x4 null:"  # by OpenMP
RANKS = "python3 /opt/programs/ranks.py 70"
MPIRUN = "mpirun --use-hwthread-cpus"
MULTIPLY = "python3 /opt/programs/multiply.py 70"
JAVA = "java -Xms200m -Xmx200m -XX:+AlwaysPreTouch -cp /opt/programs Work"
MAKE = "make -sf /opt/programs/build.mk SECONDS=75"


def faulty(name, options, script, cause, program, **more):
    return Job(name, options, script, cause=cause, program=program, **more)


JOBS = (
    faulty("never-starts", "-c2", "true | sleep 80", "no_cpu_use", "sleep"),
    faulty("openmp-one-thread", "-c4", f"OMP_NUM_THREADS=1 {BLUR}", "serial_program", "gm"),
    faulty(
        "xz-one-thread",
        "-c4",
        "timeout 75 xz -1 -T1 </dev/urandom >/dev/null || :",
        "serial_program",
        "xz",
    ),
    faulty("mpi-without-launcher", "-n4", RANKS, "serial_program", "python3"),
    faulty("java-one-thread", "-c4", f"{JAVA} 1 130", "serial_program", "java"),
    faulty(
        "blas-two-threads",
        "-c8",
        f"OPENBLAS_NUM_THREADS=2 {MULTIPLY}",
        "too_few_threads",
        "python3",
    ),
    faulty("openmp-for-the-node", "-c2", f"OMP_NUM_THREADS=16 {BLUR}", "too_many_threads", "gm"),
    faulty(
        "blas-in-each-process",
        "-c4",
        f"for i in 1 2 3 4; do {MULTIPLY} & done; wait",
        "too_many_threads",
        "python3",
    ),
    faulty("make-without-a-limit", "-c2 --mem=700M", f"{MAKE} -j12", "too_many_threads", "cc1"),
    faulty(
        "openmp-under-mpirun",
        "-c4",
        f"OMP_NUM_THREADS=4 mpirun -n 1 {BLUR}",
        "bad_binding",
        "gm",
    ),
    faulty(
        "openmp-under-srun",
        "-n4",
        f"OMP_NUM_THREADS=4 srun -n1 --exact {BLUR}",
        "bad_binding",
        "gm",
    ),
    faulty("mpi-idle-ranks", "-n4", f"{MPIRUN} -n 4 {RANKS} 1", "idle_ranks", "python3"),
    faulty("just-fits", "-c2 --mem=400M", "load hold 370 burn 2 65", "memory_nearly_full", "load"),
    faulty("slowed-by-a-service", "-c2", "load burn 2 60", "busy_node", None, neighbor="burn 2 45"),
    healthy("openmp", "-c4", f"OMP_NUM_THREADS=4 {BLUR}"),
    healthy("openmp-bound", "-c4", f"OMP_NUM_THREADS=4 OMP_PROC_BIND=true {BLUR}"),
    healthy("openmp-on-cores", "-c4", f"OMP_NUM_THREADS=2 OMP_PLACES=cores {BLUR}"),
    healthy("mpi", "-n4", f"{MPIRUN} -n 4 {RANKS}"),
    healthy("mpi-with-a-master", "-n4", f"{MPIRUN} -n 4 {RANKS} 3"),
    healthy("blas", "-c4", MULTIPLY),
    healthy("make", "-c4", f"{MAKE} -j4"),
    healthy("pipeline", "-c2", "timeout 75 cat /dev/urandom | xz -1 -T1 | gzip | sha256sum"),
    healthy("java-with-a-full-heap", "-c2 --mem=300M", f"{JAVA} 2 80"),
    healthy("loads-and-then-works", "-c2 --mem=500M", "load hold 150 burn 2 5 hold 200 burn 2 60"),
    healthy("pauses-between-stages", "-c2", "load burn 2 20 sleep 65 burn 2 20"),
    healthy(
        "fills-its-cache", "-c1", "dd if=/dev/zero of=/var/tmp/f bs=1M count=300; load burn 1 80"
    ),
    healthy("terminal", "-c2", "script -qc 'sleep 80' /dev/null"),
)
